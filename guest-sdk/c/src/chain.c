// Runs a feedback loop row by row, between a process function and a trigger and a convert function of the same plugin.

#include "call.h"

// Returns a copy, because `column` may be reallocated while a handler holds strings that point into the cell.
static eddy_bytes copy_cell(const out_column *column, size_t index) {
    abi_column cells = finished(column);
    return eddy_arena_copy(&eddy_call_arena, cell_of(&cells, index));
}

static bool call_function(eddy_call *call, uint32_t row, eddy_bytes cell) {
    select_row(call, row);
    return eddy_handle_cell(call, &call->opened->function->record, cell);
}

static bool add_controls(chained_loop *chain, uint32_t row, eddy_bytes output) {
    if (chain->trigger) {
        if (!call_function(chain->trigger, row, output))
            return false;
        if (!chain->trigger->fired)
            return true;
    }
    if (chain->convert)
        return call_function(chain->convert, row, output);
    eddy_append(&chain->controls->data, output.data, output.len);
    end_cell(chain->controls);
    return true;
}

bool eddy_feed_back(chained_loop *chain, eddy_call *process) {
    out_column *outputs = &process->out.values, *controls = chain->controls;
    controls->data.len = controls->ends.len = 0;
    for (size_t next_control = 0;; next_control++) {
        while (chain->next_output < count_cells(outputs))
            if (!add_controls(chain, process->row, copy_cell(outputs, chain->next_output++)))
                return false;
        if (count_cells(controls) >= chain->max_controls)
            return false;
        if (next_control == count_cells(controls))
            return true;
        chain->control_count++;
        if (!eddy_handle_cell(process, chain->handler, copy_cell(controls, next_control)))
            return false;
    }
}
