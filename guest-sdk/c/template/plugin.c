#include <eddy.h>

EDDY_STRUCT(Reading, (eddy_string, id), (double, value));
EDDY_STRUCT(Adjusted, (eddy_string, id), (double, value), (double, factor));
// The state. The host keeps one for each key.
EDDY_STRUCT(Adjust, (double, factor, EDDY_DEFAULT(double, 1.0)));
// Filled from the node's `config` in the job.
EDDY_STRUCT(Config, (double, limit));

static void adjust(eddy_call *call, const Reading *reading) {
    double factor = eddy_state(call, Adjust)->factor;
    Adjusted adjusted = {reading->id, reading->value * factor, factor};
    eddy_emit(call, Adjusted, &adjusted);
}

static void set_factor(eddy_call *call, const double *factor) {
    eddy_state(call, Adjust)->factor = *factor;
}

static void too_high(eddy_call *call, const Adjusted *adjusted) {
    eddy_fire(call, adjusted->value > eddy_config(call, Config)->limit);
}

static void to_control(eddy_call *call, const Adjusted *adjusted) {
    double factor = adjusted->factor / 2;
    eddy_emit(call, double, &factor);
}

EDDY_PLUGIN(
    {
        .name = "adjust",
        .role = EDDY_PROCESS,
        .doc = "Scales a reading by its sensor's factor. A control sets the factor.",
        .record = EDDY_HANDLER(Reading, adjust),
        .outputs = {{"", EDDY_TYPE(Adjusted)}},
        .state = EDDY_TYPE(Adjust),
        .controls = {{.name = "control", .handler = EDDY_HANDLER(double, set_factor)}},
    },
    {
        .name = "too_high",
        .role = EDDY_TRIGGER,
        .record = EDDY_HANDLER(Adjusted, too_high),
        .config = EDDY_TYPE(Config),
    },
    {
        .name = "to_control",
        .role = EDDY_CONVERT,
        .record = EDDY_HANDLER(Adjusted, to_control),
        .outputs = {{"", EDDY_TYPE(double)}},
    });
