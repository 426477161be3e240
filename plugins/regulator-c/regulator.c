// Keeps each sensor's readings in a band, by feeding back a factor that scales the next one.

#include <math.h>

#include <eddy.h>

EDDY_STRUCT(Reading, (eddy_string, id), (uint64_t, seq), (double, value));
EDDY_STRUCT(Adjusted, (eddy_string, id), (uint64_t, seq), (double, value), (double, factor));
EDDY_STRUCT(Adjust, (double, factor, EDDY_DEFAULT(double, 1.0)));

static void adjust(eddy_call *call, const Reading *reading) {
    double factor = eddy_state(call, Adjust)->factor;
    Adjusted adjusted = {reading->id, reading->seq, reading->value * factor, factor};
    eddy_emit(call, Adjusted, &adjusted);
}

static void set_factor(eddy_call *call, const double *factor) {
    eddy_state(call, Adjust)->factor = *factor;
}

EDDY_STRUCT(Band, (double, low), (double, high));

static void out_of_band(eddy_call *call, const Adjusted *adjusted) {
    const Band *band = eddy_config(call, Band);
    eddy_fire(call, adjusted->value > band->high || (adjusted->value < band->low && adjusted->factor < 1.0));
}

EDDY_STRUCT(Ceiling, (double, high));

static void to_control(eddy_call *call, const Adjusted *adjusted) {
    bool high = adjusted->value > eddy_config(call, Ceiling)->high;
    double factor = high ? adjusted->factor * 0.9 : fmin(adjusted->factor * 1.1, 1.0);
    eddy_emit(call, double, &factor);
}

EDDY_STRUCT(TimedReading, (eddy_string, id), (int64_t, ts), (double, value));
EDDY_STRUCT(Row, (eddy_string, sensor), (int64_t, at), (double, kpa));

static void to_row(eddy_call *call, const TimedReading *reading) {
    Row row = {reading->id, reading->ts, reading->value};
    eddy_emit(call, Row, &row);
}

EDDY_STRUCT(Level, (double, value));
EDDY_STRUCT(Stats, (uint64_t, count), (double, max));
// `start` is in Unix milliseconds.
EDDY_STRUCT(Summary, (eddy_string, id), (int64_t, start), (uint64_t, count), (double, max));

static void merge_stats(eddy_call *call, const Stats *later) {
    Stats *stats = eddy_state(call, Stats);
    if (later->count > 0 && (stats->count == 0 || later->max > stats->max))
        stats->max = later->max;
    stats->count += later->count;
}

static void add_level(eddy_call *call, const Level *level) {
    merge_stats(call, &(Stats){1, level->value});
}

static void finish_stats(eddy_call *call, const Stats *stats) {
    eddy_timestamp start, end;
    if (!eddy_window(call, &start, &end)) {
        eddy_fail(call, "this window has no bounds in time");
        return;
    }
    int64_t start_millis = start / 1000 - (start % 1000 < 0);
    Summary summary = {eddy_key(call), start_millis, stats->count, stats->max};
    eddy_emit(call, Summary, &summary);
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
        .name = "out_of_band",
        .role = EDDY_TRIGGER,
        .doc = "Fires above the band, or below it while the sensor is being held back.",
        .record = EDDY_HANDLER(Adjusted, out_of_band),
        .config = EDDY_TYPE(Band),
    },
    {
        .name = "to_control",
        .role = EDDY_CONVERT,
        .doc = "Gives the next factor: a tenth lower above the band, and otherwise a tenth higher, up to 1.",
        .record = EDDY_HANDLER(Adjusted, to_control),
        .outputs = {{"", EDDY_TYPE(double)}},
        .config = EDDY_TYPE(Ceiling),
    },
    {
        .name = "to_row",
        .role = EDDY_CONVERT,
        .doc = "Gives a reading the column names of a table.",
        .record = EDDY_HANDLER(TimedReading, to_row),
        .outputs = {{"", EDDY_TYPE(Row)}},
    },
    {
        .name = "stats",
        .role = EDDY_AGGREGATE,
        .doc = "Counts a sensor's readings in a window, and finds the highest.",
        .record = EDDY_HANDLER(Level, add_level),
        .outputs = {{"", EDDY_TYPE(Summary)}},
        .state = EDDY_TYPE(Stats),
        .merge = EDDY_HANDLER(Stats, merge_stats),
        .finish = EDDY_HANDLER(Stats, finish_stats),
    });
