// The functions of ../conformance/README.md, in C.

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include <eddy.h>

EDDY_STRUCT(Item, (eddy_string, id), (int64_t, n));

// False if the row has failed.
static bool check(eddy_call *call, const Item *item) {
    if (eddy_equals(item->id, "panic"))
        eddy_abort("gave up at %" PRId64, item->n);
    for (volatile bool spin = eddy_equals(item->id, "spin"); spin;) {
    }
    if (eddy_equals(item->id, "log"))
        eddy_log(EDDY_WARN, "saw %" PRId64, item->n);
    if (!eddy_equals(item->id, "error"))
        return true;
    eddy_fail(call, "refused %" PRId64, item->n);
    return false;
}

EDDY_STRUCT(Point, (double, x), (double, y));
EDDY_ENUM(Color, red, green);
EDDY_OPTION(MaybeText, eddy_string);
EDDY_OPTION(MaybeTime, eddy_timestamp);
EDDY_LIST(Numbers, int64_t);
EDDY_LIST(Points, Point);
EDDY_MAP(Scores, double);
EDDY_STRUCT(Everything, (bool, flag), (int64_t, signed_number, EDDY_RENAME("signed")),
            (uint64_t, unsigned_number, EDDY_RENAME("unsigned")), (double, number), (eddy_string, text),
            (eddy_bytes, blob), (eddy_timestamp, at), (eddy_json, any), (MaybeText, maybe), (Numbers, list),
            (Scores, map), (Points, points), (Color, color), (eddy_string, type, EDDY_DEFAULT_TEXT("plain")));

static void echo(eddy_call *call, const Everything *everything) {
    eddy_emit(call, Everything, everything);
}

static void upper(eddy_call *call, const eddy_string *text) {
    char *letters = eddy_alloc(text->len);
    for (size_t i = 0; i < text->len; i++)
        letters[i] = text->data[i] >= 'a' && text->data[i] <= 'z' ? text->data[i] - 'a' + 'A' : text->data[i];
    eddy_string result = {letters, text->len};
    eddy_emit(call, eddy_string, &result);
}

static void reverse(eddy_call *call, const eddy_bytes *bytes) {
    char *reversed = eddy_alloc(bytes->len);
    for (size_t i = 0; i < bytes->len; i++)
        reversed[i] = bytes->data[bytes->len - 1 - i];
    eddy_bytes result = {reversed, bytes->len};
    eddy_emit(call, eddy_bytes, &result);
}

static void wrap(eddy_call *call, const eddy_json *value) {
    eddy_json wrapped = eddy_format("{\"got\":%.*s}", EDDY_PRINT(*value));
    eddy_emit(call, eddy_json, &wrapped);
}

EDDY_STRUCT(Sample, (eddy_timestamp, now), (double, elapsed_millis), (eddy_string, random));

static int64_t read_micros(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1'000'000 + time.tv_nsec / 1000;
}

static void sample_environment(eddy_call *call, const eddy_json *) {
    int64_t start = read_micros(CLOCK_MONOTONIC);
    nanosleep(&(struct timespec){.tv_nsec = 30'000'000}, nullptr);
    double elapsed_millis = (read_micros(CLOCK_MONOTONIC) - start) / 1000.0;
    Sample sample = {read_micros(CLOCK_REALTIME), elapsed_millis, eddy_format("%d", rand())};
    eddy_emit(call, Sample, &sample);
}

static void words(eddy_call *call, const eddy_string *text) {
    for (size_t start = 0, end = 0; end <= text->len; end++) {
        if (end == text->len || text->data[end] == ' ') {
            eddy_string word = {text->data + start, end - start};
            if (word.len > 0)
                eddy_emit(call, eddy_string, &word);
            start = end + 1;
        }
    }
}

EDDY_STRUCT(Scaling, (int64_t, factor), (int64_t, offset, EDDY_DEFAULT(int64_t, 0)));

static void scale(eddy_call *call, const Item *item) {
    const Scaling *by = eddy_config(call, Scaling);
    Item scaled = {item->id, item->n * by->factor + by->offset};
    eddy_emit(call, Item, &scaled);
}

static void route(eddy_call *call, const Item *item) {
    if (item->n > 0)
        eddy_emit(call, Item, item);
    else if (item->n < 0)
        eddy_emit(call, eddy_string, &item->id, .port = "negative");
}

static void rekey(eddy_call *call, const Item *item) {
    eddy_emit(call, Item, item, .key = &item->id);
}

static void stamp(eddy_call *call, const Item *item) {
    eddy_timestamp time = item->n * 1'000'000;
    eddy_headers headers = eddy_with_header(eddy_record_headers(call), "item", item->id);
    eddy_emit(call, Item, item, .time = &time, .headers = &headers);
}

static MaybeText header(eddy_headers headers, const char *name) {
    const eddy_bytes *value = eddy_find_header(headers, name);
    return value ? (MaybeText){*value, true} : (MaybeText){};
}

EDDY_STRUCT(Seen, (eddy_string, key), (MaybeTime, time), (MaybeText, header));

static void inspect(eddy_call *call, const Item *) {
    Seen seen = {.key = eddy_key(call), .header = header(eddy_record_headers(call), "item")};
    seen.time.some = eddy_time(call, &seen.time.value);
    eddy_emit(call, Seen, &seen);
}

static void bury(eddy_call *call, const Item *item) {
    eddy_emit(call, Item, item->n < 0 ? nullptr : item);
}

static void exhume(eddy_call *call, const Item *item) {
    eddy_string text = item ? item->id : eddy_text("tombstone");
    eddy_emit(call, eddy_string, &text);
}

static void misbehave(eddy_call *call, const Item *item) {
    if (check(call, item))
        eddy_emit(call, Item, item);
}

EDDY_STRUCT(Limit, (int64_t, limit));

static void at_least(eddy_call *call, const Item *item) {
    eddy_fire(call, check(call, item) && item->n >= eddy_config(call, Limit)->limit);
}

EDDY_STRUCT(Total, (int64_t, sum));
EDDY_STRUCT(Bonus, (int64_t, amount));
EDDY_STRUCT(Sum, (eddy_string, key), (int64_t, sum));

static void add_to_total(eddy_call *call, const Item *item) {
    Total *total = eddy_state(call, Total);
    total->sum += item->n;
    Sum sum = {eddy_key(call), total->sum + eddy_shared(call, Bonus)->amount};
    if (check(call, item))
        eddy_emit(call, Sum, &sum);
}

static void set_total(eddy_call *call, const Item *item) {
    eddy_state(call, Total)->sum = item->n;
}

static void flush_total(eddy_call *call, const Item *) {
    Total *total = eddy_state(call, Total);
    Sum sum = {eddy_key(call), total->sum};
    eddy_emit(call, Sum, &sum);
    *total = (Total){};
}

static void raise_bonus(eddy_call *call, const Item *item) {
    eddy_state(call, Bonus)->amount += item->n;
    check(call, item);
}

EDDY_STRUCT(Alarm, (MaybeTime, due));
EDDY_STRUCT(AlarmConfig, (bool, wall, EDDY_DEFAULT(bool, false)));
EDDY_STRUCT(Rang, (eddy_string, key), (eddy_timestamp, at), (bool, wall));

static void set_alarm(eddy_call *call, const Item *item) {
    eddy_clock clock = eddy_config(call, AlarmConfig)->wall ? EDDY_WALL_CLOCK : EDDY_EVENT_CLOCK;
    eddy_timestamp from = eddy_now(call);
    if (clock == EDDY_EVENT_CLOCK && !eddy_time(call, &from)) {
        eddy_fail(call, "no time");
        return;
    }
    Alarm *alarm = eddy_state(call, Alarm);
    if (alarm->due.some)
        eddy_cancel_timer(call, clock, alarm->due.value);
    alarm->due = (MaybeTime){from + item->n * 1000, true};
    eddy_set_timer(call, clock, alarm->due.value);
}

static void ring(eddy_call *call, const eddy_timer *timer) {
    *eddy_state(call, Alarm) = (Alarm){};
    Rang rang = {eddy_key(call), timer->at, timer->clock == EDDY_WALL_CLOCK};
    eddy_emit(call, Rang, &rang);
}

EDDY_STRUCT(Bounce, (int64_t, digest));

static void absorb_item(eddy_call *call, const Item *item) {
    Bounce *state = eddy_state(call, Bounce);
    state->digest = (state->digest * 31 + item->n) % 1'000'003;
    if (check(call, item))
        eddy_emit(call, Item, item);
}

static void bounce(eddy_call *call, const Item *item) {
    absorb_item(call, item);
    Item digest = {eddy_text("digest"), -eddy_state(call, Bounce)->digest};
    if (item->n % 10 == 0)
        eddy_emit(call, Item, &digest);
}

static void divide(eddy_call *call, const Item *item) {
    if (!check(call, item))
        return;
    Item half = {eddy_key(call), item->n >> 1};
    Item quarter = {item->n == 77 ? eddy_text("error") : item->id, item->n >> 2};
    eddy_emit(call, Item, &half);
    eddy_emit(call, Item, &quarter);
}

EDDY_STRUCT(Command, (eddy_string, op), (eddy_string, id, EDDY_DEFAULT_TEXT("")),
            (int64_t, n, EDDY_DEFAULT(int64_t, 0)));
EDDY_LIST(Texts, eddy_string);
EDDY_STRUCT(Listing, (Texts, values));
EDDY_MAP_STATE(counts, eddy_string, int64_t);
EDDY_MAP_STATE(points, Item, Point);
EDDY_SET_STATE(seen, int64_t);
EDDY_LIST_STATE(history, eddy_string);

static void append_text(Texts *values, eddy_string text) {
    eddy_string *items = eddy_alloc((values->len + 1) * sizeof *items);
    for (size_t i = 0; i < values->len; i++)
        items[i] = values->items[i];
    items[values->len] = text;
    *values = (Texts){items, values->len + 1};
}

static void append_number(Texts *values, int64_t number) {
    append_text(values, eddy_format("%" PRId64, number));
}

static void append_members(Texts *values, eddy_scan scan) {
    for (int64_t member; seen_next(&scan, &member);)
        append_number(values, member);
}

static void dump_catalog(eddy_call *call, Texts *values) {
    Item item;
    Point point;
    for (eddy_scan scan = counts_scan(call, nullptr, nullptr, EDDY_ASCENDING); counts_next(&scan, &item.id, &item.n);)
        append_text(values, eddy_format("%.*s=%" PRId64, EDDY_PRINT(item.id), item.n));
    for (eddy_scan scan = points_scan(call, nullptr, nullptr, EDDY_ASCENDING); points_next(&scan, &item, &point);)
        append_text(values, eddy_format("%.*s/%" PRId64 "=%.0f", EDDY_PRINT(item.id), item.n, point.x));
    append_members(values, seen_scan(call, nullptr, nullptr, EDDY_ASCENDING));
    for (eddy_scan scan = history_scan(call, EDDY_ASCENDING); history_next(&scan, &item.id);)
        append_text(values, item.id);
}

static int64_t sum_members(eddy_call *call, eddy_order order) {
    int64_t sum = 0, member;
    for (eddy_scan scan = seen_scan(call, nullptr, nullptr, order); seen_next(&scan, &member);)
        sum += member;
    return sum;
}

static void run_command(eddy_call *call, const Command *command) {
    Item item = {command->id, command->n};
    Texts values = {};
    eddy_string op = command->op, none = eddy_text("none"), text;
    int64_t count = 0;
    if (eddy_equals(op, "add")) {
        counts_get(call, item.id, &count);
        counts_put(call, item.id, count + item.n);
        points_put(call, item, (Point){(double)item.n, 0.5});
        append_number(&values, count + item.n);
        append_number(&values, seen_insert(call, item.n));
        history_push_back(call, item.id);
        check(call, &item);
    } else if (eddy_equals(op, "remove")) {
        append_number(&values, counts_remove(call, item.id));
        append_number(&values, seen_remove(call, item.n));
    } else if (eddy_equals(op, "get")) {
        append_text(&values, counts_get(call, item.id, &count) ? eddy_format("%" PRId64, count) : none);
        append_number(&values, seen_contains(call, item.n));
        append_text(&values, history_get(call, item.n, &text) ? text : none);
    } else if (eddy_equals(op, "count")) {
        append_number(&values, counts_count(call));
        append_number(&values, points_count(call));
        append_number(&values, seen_count(call));
        append_number(&values, history_count(call));
    } else if (eddy_equals(op, "dump")) {
        dump_catalog(call, &values);
    } else if (eddy_equals(op, "range")) {
        append_members(&values, seen_scan(call, &item.n, &(int64_t){item.n + 10}, EDDY_ASCENDING));
        append_members(&values, seen_scan(call, &item.n, &(int64_t){item.n + 10}, EDDY_DESCENDING));
    } else if (eddy_equals(op, "push_front")) {
        history_push_front(call, item.id);
    } else if (eddy_equals(op, "pop")) {
        append_text(&values, history_pop_front(call, &text) ? text : none);
        append_text(&values, history_pop_back(call, &text) ? text : none);
    } else if (eddy_equals(op, "fill")) {
        for (int64_t member = 0; member < item.n; member++)
            seen_insert(call, member);
        append_number(&values, sum_members(call, EDDY_ASCENDING));
        append_number(&values, sum_members(call, EDDY_DESCENDING));
    } else if (eddy_equals(op, "clear")) {
        counts_clear(call);
        points_clear(call);
        seen_clear(call);
        history_clear(call);
    }
    eddy_emit(call, Listing, &(Listing){values});
}

EDDY_SET_STATE(visited, int64_t);

static bool insert_visit(eddy_call *call, const Item *item) {
    bool is_new = visited_insert(call, item->n);
    return check(call, item) && is_new;
}

static void visit_record(eddy_call *call, const Item *item) {
    if (!insert_visit(call, item))
        return;
    Item output = {item->id, item->n + (int64_t)visited_count(call)};
    eddy_emit(call, Item, &output);
}

static void visit_control(eddy_call *call, const Item *item) {
    if (insert_visit(call, item))
        eddy_emit(call, Item, item);
}

EDDY_STRUCT(Fetch, (uint64_t, hops));
EDDY_STRUCT(Page, (eddy_string, label), (MaybeText, next));
EDDY_STRUCT(Fetched, (eddy_string, id), (eddy_string, label), (uint64_t, hops));

static void ask_for(eddy_call *call, eddy_string id) {
    eddy_state(call, Fetch)->hops++;
    eddy_string segment = eddy_escape(id);
    eddy_ask(call, .method = "GET", .path = eddy_format("/items/%.*s", EDDY_PRINT(segment)));
}

static void give(eddy_call *call, const Item *item, eddy_string label) {
    Fetched fetched = {item->id, label, eddy_state(call, Fetch)->hops};
    eddy_emit(call, Fetched, &fetched);
}

static void fetch_request(eddy_call *call, const Item *item) {
    if (eddy_equals(item->id, "skip"))
        give(call, item, eddy_text("skipped"));
    else if (check(call, item))
        ask_for(call, item->id);
}

static void fetch_reply(eddy_call *call, const Item *item) {
    const Page *page = eddy_reply(call, Page);
    if (page && page->next.some)
        ask_for(call, page->next.value);
    else
        give(call, item, page ? page->label : eddy_text("missing"));
}

static void fetch_timeout(eddy_call *call, const Item *item) {
    give(call, item, eddy_text("timeout"));
}

static void fetch_failure(eddy_call *call, const Item *item) {
    give(call, item, eddy_text(eddy_failure_cause(call).len > 0 ? "failure" : "failure with no cause"));
}

EDDY_STRUCT(Posted, (uint64_t, status), (MaybeText, header), (eddy_string, body));

static void post_request(eddy_call *call, const Item *item) {
    eddy_string id = eddy_escape(item->id);
    eddy_headers headers = eddy_with_header((eddy_headers){}, "x-n", eddy_format("%" PRId64, item->n));
    eddy_ask(call, .method = "POST", .path = eddy_format("/echo?id=%.*s", EDDY_PRINT(id)), .headers = headers,
             .body = item->id);
}

static void post_reply(eddy_call *call, const Item *) {
    const eddy_string *body = eddy_reply(call, eddy_string);
    if (!body) {
        eddy_fail(call, "the service has no entry for this record");
        return;
    }
    Posted posted = {(uint64_t)eddy_reply_status(call), header(eddy_reply_headers(call), "x-echo"), *body};
    eddy_emit(call, Posted, &posted);
}

static void cached_request(eddy_call *call, const Item *item) {
    eddy_ask(call, .method = "GET", .arguments = &item->id, .argument_count = 1);
}

static void cached_reply(eddy_call *call, const Item *) {
    const eddy_string *value = eddy_reply(call, eddy_string);
    eddy_string text = value ? *value : eddy_text("missing");
    eddy_emit(call, eddy_string, &text);
}

static void query_request(eddy_call *call, const Item *item) {
    eddy_bytes parameters[] = {item->id, item->n < 0 ? (eddy_bytes){} : eddy_format("%" PRId64, item->n)};
    eddy_ask(call, .arguments = parameters, .argument_count = 2);
}

static void query_reply(eddy_call *call, const Item *) {
    const eddy_json *row = eddy_reply(call, eddy_json);
    if (row)
        eddy_emit(call, eddy_json, row);
    else
        eddy_fail(call, "the service has no entry for this record");
}

EDDY_LIST(Ids, eddy_string);
EDDY_STRUCT(Collect, (int64_t, sum), (Ids, ids));
EDDY_STRUCT(Collected, (eddy_string, key), (MaybeTime, start), (MaybeTime, end), (int64_t, sum), (Ids, ids));

static void merge_collect(eddy_call *call, const Collect *later) {
    Collect *collect = eddy_state(call, Collect);
    Ids ids = {eddy_alloc((collect->ids.len + later->ids.len) * sizeof *ids.items), 0};
    for (size_t i = 0; i < collect->ids.len; i++)
        ids.items[ids.len++] = collect->ids.items[i];
    for (size_t i = 0; i < later->ids.len; i++)
        ids.items[ids.len++] = later->ids.items[i];
    *collect = (Collect){collect->sum + later->sum, ids};
}

static void add_collect(eddy_call *call, const Item *item) {
    eddy_string id = item->id;
    merge_collect(call, &(Collect){item->n, {&id, 1}});
    check(call, item);
}

static void finish_collect(eddy_call *call, const Collect *collect) {
    Collected collected = {.key = eddy_key(call), .sum = collect->sum, .ids = collect->ids};
    collected.start.some = collected.end.some = eddy_window(call, &collected.start.value, &collected.end.value);
    eddy_emit(call, Collected, &collected);
}

EDDY_DECIMAL(Money, 6, 2);
EDDY_DECIMAL(Wide, 38, 10);
EDDY_DECIMAL(DayTotal, 18, 3);
EDDY_OPTION(MaybeMoney, Money);
EDDY_OPTION(MaybeDayTotal, DayTotal);
EDDY_OPTION(MaybeDate, eddy_date);
EDDY_LIST(Dates, eddy_date);
EDDY_MAP(Rates, Money);
EDDY_STRUCT(Amounts, (Wide, large), (eddy_date, day), (Money, small, EDDY_DEFAULT(Money, 150)),
            (eddy_date, due, EDDY_DEFAULT(eddy_date, 11'016)), (MaybeMoney, maybe), (Dates, days), (Rates, rates));
EDDY_STRUCT(AccrueConfig, (Wide, fee), (eddy_date, earliest));

static void accrue(eddy_call *call, const Amounts *amounts) {
    const AccrueConfig *config = eddy_config(call, AccrueConfig);
    Amounts accrued = *amounts;
    accrued.large += config->fee;
    accrued.day++;
    if (accrued.due < config->earliest)
        accrued.due = config->earliest;
    eddy_emit(call, Amounts, &accrued);
}

EDDY_STRUCT(Charge, (Money, amount), (eddy_date, day));
EDDY_STRUCT(Payment, (Money, paid), (eddy_timestamp, at));
EDDY_STRUCT(Balance, (Money, balance), (MaybeDayTotal, day_total));
EDDY_STRUCT(Account, (Money, balance), (MaybeDate, last_day));
EDDY_MAP_STATE(day_totals, eddy_date, DayTotal);

static void emit_balance(eddy_call *call, MaybeDayTotal day_total) {
    Balance balance = {eddy_state(call, Account)->balance, day_total};
    eddy_emit(call, Balance, &balance);
}

static void apply_charge(eddy_call *call, const Charge *charge) {
    DayTotal day_total = 0;
    day_totals_get(call, charge->day, &day_total);
    day_total += 10 * charge->amount;
    day_totals_put(call, charge->day, day_total);
    Account *account = eddy_state(call, Account);
    *account = (Account){account->balance + charge->amount, {charge->day, true}};
    emit_balance(call, (MaybeDayTotal){day_total, true});
}

static void apply_payment(eddy_call *call, const Payment *payment) {
    eddy_state(call, Account)->balance -= payment->paid;
    eddy_set_timer(call, EDDY_EVENT_CLOCK, payment->at + 5'000'000);
}

static void answer_inquiry(eddy_call *call, const Item *) {
    emit_balance(call, (MaybeDayTotal){});
}

static void reset_balance(eddy_call *call, const Balance *) {
    eddy_state(call, Account)->balance = 0;
    emit_balance(call, (MaybeDayTotal){});
}

static void report_balance(eddy_call *call, const eddy_timer *) {
    emit_balance(call, (MaybeDayTotal){});
}

EDDY_STRUCT(Note, (eddy_string, note), (int64_t, n));

static void annotate(eddy_call *call, const Item *item) {
    if (!check(call, item))
        return;
    for (Note note = {item->id, 0}; note.n < item->n; note.n++)
        eddy_emit(call, Note, &note);
}

static void add_page_request(eddy_call *call, const Item *item) {
    eddy_string segment = eddy_escape(item->id);
    eddy_ask(call, .method = "GET", .path = eddy_format("/items/%.*s", EDDY_PRINT(segment)));
}

static void add_page_reply(eddy_call *call, const Item *) {
    const Page *page = eddy_reply(call, Page);
    if (page)
        eddy_emit(call, Page, page);
    else
        eddy_fail(call, "the service has no page for this item");
}

#define CONVERT(function, In, Out, ...)                                                                                \
    {.name = #function,                                                                                                \
     .role = EDDY_CONVERT,                                                                                             \
     .record = EDDY_HANDLER(In, function),                                                                             \
     .outputs = {{"", EDDY_TYPE(Out)}},                                                                                \
     __VA_ARGS__}

#define LOOKUP(function, Reply, Out, ...)                                                                              \
    {.name = #function,                                                                                                \
     .role = EDDY_LOOKUP,                                                                                              \
     .record = EDDY_HANDLER(Item, function##_request),                                                                 \
     .reply = EDDY_HANDLER(Item, function##_reply),                                                                    \
     .reply_type = EDDY_TYPE(Reply),                                                                                   \
     .outputs = {{"", EDDY_TYPE(Out)}},                                                                                \
     __VA_ARGS__}

// clang-format off
EDDY_PLUGIN(
    CONVERT(echo, Everything, Everything, .doc = "Gives its input back."),
    CONVERT(upper, eddy_string, eddy_string),
    CONVERT(reverse, eddy_bytes, eddy_bytes),
    CONVERT(wrap, eddy_json, eddy_json),
    CONVERT(sample_environment, eddy_json, Sample),
    CONVERT(words, eddy_string, eddy_string),
    CONVERT(scale, Item, Item, .config = EDDY_TYPE(Scaling)),
    CONVERT(rekey, Item, Item, .writes = EDDY_KEY),
    CONVERT(stamp, Item, Item, .reads = EDDY_HEADERS, .writes = EDDY_TIME | EDDY_HEADERS),
    CONVERT(inspect, Item, Seen, .reads = EDDY_KEY | EDDY_TIME | EDDY_HEADERS),
    CONVERT(bury, Item, Item, .writes = EDDY_TOMBSTONE),
    CONVERT(exhume, Item, eddy_string, .reads = EDDY_TOMBSTONE),
    CONVERT(misbehave, Item, Item),
    {
        .name = "route",
        .role = EDDY_CONVERT,
        .record = EDDY_HANDLER(Item, route),
        .outputs = {{"", EDDY_TYPE(Item)}, {"negative", EDDY_TYPE(eddy_string)}},
    },
    {.name = "at_least", .role = EDDY_TRIGGER, .record = EDDY_HANDLER(Item, at_least), .config = EDDY_TYPE(Limit)},
    {
        .name = "total",
        .role = EDDY_PROCESS,
        .record = EDDY_HANDLER(Item, add_to_total),
        .outputs = {{"", EDDY_TYPE(Sum)}},
        .reads = EDDY_KEY,
        .state = EDDY_TYPE(Total),
        .shared = EDDY_TYPE(Bonus),
        .controls = {
            {.name = "set", .handler = EDDY_HANDLER(Item, set_total)},
            {.name = "flush", .handler = EDDY_HANDLER(Item, flush_total)},
            {.name = "bonus", .handler = EDDY_HANDLER(Item, raise_bonus), .broadcast = true},
        },
    },
    {
        .name = "alarm",
        .role = EDDY_PROCESS,
        .record = EDDY_HANDLER(Item, set_alarm),
        .outputs = {{"", EDDY_TYPE(Rang)}},
        .config = EDDY_TYPE(AlarmConfig),
        .reads = EDDY_KEY | EDDY_TIME | EDDY_NOW,
        .state = EDDY_TYPE(Alarm),
        .timer = EDDY_HANDLER(eddy_timer, ring),
    },
    {
        .name = "bounce",
        .role = EDDY_PROCESS,
        .record = EDDY_HANDLER(Item, bounce),
        .outputs = {{"", EDDY_TYPE(Item)}},
        .state = EDDY_TYPE(Bounce),
        .controls = {{.name = "control", .handler = EDDY_HANDLER(Item, absorb_item)}},
    },
    {
        .name = "divide",
        .role = EDDY_CONVERT,
        .record = EDDY_HANDLER(Item, divide),
        .outputs = {{"", EDDY_TYPE(Item)}},
        .reads = EDDY_KEY,
    },
    {
        .name = "catalog",
        .role = EDDY_PROCESS,
        .record = EDDY_HANDLER(Command, run_command),
        .outputs = {{"", EDDY_TYPE(Listing)}},
        .collections = {EDDY_COLLECTION(counts), EDDY_COLLECTION(points), EDDY_COLLECTION(seen), EDDY_COLLECTION(history)},
    },
    {
        .name = "visit",
        .role = EDDY_PROCESS,
        .record = EDDY_HANDLER(Item, visit_record),
        .outputs = {{"", EDDY_TYPE(Item)}},
        .controls = {{.name = "control", .handler = EDDY_HANDLER(Item, visit_control)}},
        .collections = {EDDY_COLLECTION(visited)},
    },
    LOOKUP(fetch, Page, Fetched, .state = EDDY_TYPE(Fetch), .timeout = EDDY_HANDLER(Item, fetch_timeout),
           .failure = EDDY_HANDLER(Item, fetch_failure)),
    CONVERT(accrue, Amounts, Amounts, .config = EDDY_TYPE(AccrueConfig)),
    CONVERT(annotate, Item, Note, .keep_fields = true),
    {
        .name = "account",
        .role = EDDY_PROCESS,
        .record = EDDY_HANDLER(Charge, apply_charge),
        .inputs = {{"payment", EDDY_HANDLER(Payment, apply_payment)}, {"inquiry", EDDY_HANDLER(Item, answer_inquiry)}},
        .outputs = {{"", EDDY_TYPE(Balance)}},
        .keep_fields = true,
        .state = EDDY_TYPE(Account),
        .controls = {{.name = "control", .handler = EDDY_HANDLER(Balance, reset_balance)}},
        .timer = EDDY_HANDLER(eddy_timer, report_balance),
        .collections = {EDDY_COLLECTION(day_totals)},
    },
    LOOKUP(add_page, Page, Page, .keep_fields = true),
    LOOKUP(post, eddy_string, Posted),
    LOOKUP(cached, eddy_string, eddy_string),
    LOOKUP(query, eddy_json, eddy_json),
    {
        .name = "collect",
        .role = EDDY_AGGREGATE,
        .record = EDDY_HANDLER(Item, add_collect),
        .outputs = {{"", EDDY_TYPE(Collected)}},
        .state = EDDY_TYPE(Collect),
        .merge = EDDY_HANDLER(Collect, merge_collect),
        .finish = EDDY_HANDLER(Collect, finish_collect),
    });
// clang-format on
