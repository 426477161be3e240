// Native tests of maps, sets and lists. guest-sdk/lint runs them under the sanitizers.

#include <assert.h>
#include <stdio.h>

#include "internal.h"

EDDY_STRUCT(Visit, (eddy_string, page), (int8_t, offset), (uint16_t, count), (bool, is_new));
EDDY_MAP_STATE(visits, Visit, eddy_string);
EDDY_SET_STATE(members, int32_t);
EDDY_LIST_STATE(items, int64_t);

static void keys_have_the_contracts_encoding(void) {
    Visit visit = {{"a\0", 2}, -2, 258, true}, decoded;
    const char expected[] = "a\0\1\0\0\x7f\xff\xff\xff\xff\xff\xff\xfe\0\0\0\0\0\0\1\2\1";
    assert(visits_put(nullptr, visit, eddy_text("old")) && !visits_put(nullptr, visit, eddy_text("new")));
    eddy_string value;
    assert(eddy_store_get(nullptr, EDDY_COLLECTION(visits), (eddy_bytes){expected, sizeof expected - 1}, &value));
    eddy_scan scan = visits_scan(nullptr, nullptr, nullptr, EDDY_ASCENDING);
    assert(visits_next(&scan, &decoded, &value) && eddy_equals(value, "new") && !visits_next(&scan, nullptr, nullptr));
    assert(decoded.page.len == 2 && decoded.offset == -2 && decoded.count == 258 && decoded.is_new);
    assert(visits_remove(nullptr, decoded) && !visits_get(nullptr, visit, &value));
}

static void scans_cover_their_range_across_pages(void) {
    int32_t start = -1000, end = 1500, expected = start, member;
    for (member = -2000; member < 2000; member++)
        assert(members_insert(nullptr, member));
    for (eddy_scan scan = members_scan(nullptr, &start, &end, EDDY_ASCENDING); members_next(&scan, &member);)
        assert(member == expected++);
    assert(expected == end);
    for (eddy_scan scan = members_scan(nullptr, &start, &end, EDDY_DESCENDING); members_next(&scan, &member);)
        assert(member == --expected && members_remove(nullptr, member));
    assert(expected == start && members_count(nullptr) == 1500 && members_contains(nullptr, end));
}

static void list_grows_and_shrinks_at_both_ends(void) {
    int64_t item;
    items_push_back(nullptr, 2);
    items_push_front(nullptr, 1);
    items_push_back(nullptr, 3);
    assert(items_set(nullptr, 1, 20) && !items_set(nullptr, 3, 0));
    assert(items_pop_front(nullptr, &item) && item == 1 && items_pop_back(nullptr, &item) && item == 3);
    assert(items_get(nullptr, 0, &item) && item == 20 && !items_get(nullptr, 1, &item));
    items_clear(nullptr);
    assert(!items_pop_back(nullptr, &item));
}

int main(void) {
    keys_have_the_contracts_encoding();
    scans_cover_their_range_across_pages();
    list_grows_and_shrinks_at_both_ends();
    puts("ok");
}
