// Formats and converts decimals and dates.

#include <time.h>

#include "internal.h"

enum { SECONDS_PER_DAY = 86'400, TM_BASE_YEAR = 1900 };

static unsigned __int128 get_magnitude(eddy_unscaled value) {
    return value < 0 ? -(unsigned __int128)value : (unsigned __int128)value;
}

eddy_string eddy_format_unscaled(eddy_unscaled value, uint8_t scale) {
    // The digits, a sign, a point and the terminator.
    char text[UINT8_MAX + 4] = {}, *start = text + sizeof text - 1;
    unsigned __int128 magnitude = get_magnitude(value);
    for (int digit_count = 0; magnitude > 0 || digit_count <= scale; digit_count++, magnitude /= 10) {
        if (digit_count > 0 && digit_count == scale)
            *--start = '.';
        *--start = (char)('0' + magnitude % 10);
    }
    return eddy_format("%s%s", value < 0 ? "-" : "", start);
}

eddy_unscaled eddy_divide_rounded(eddy_unscaled dividend, eddy_unscaled divisor) {
    bool rounds_away = 2 * get_magnitude(dividend % divisor) >= get_magnitude(divisor);
    return dividend / divisor + (!rounds_away ? 0 : (dividend < 0) == (divisor < 0) ? 1 : -1);
}

eddy_date eddy_make_date(int year, int month, int day) {
    struct tm fields = {.tm_year = year - TM_BASE_YEAR, .tm_mon = month - 1, .tm_mday = day};
    return (eddy_date)(timegm(&fields) / SECONDS_PER_DAY);
}

void eddy_split_date(eddy_date date, int *year, int *month, int *day) {
    struct tm fields;
    gmtime_r(&(time_t){(time_t)date * SECONDS_PER_DAY}, &fields);
    *year = fields.tm_year + TM_BASE_YEAR;
    *month = fields.tm_mon + 1;
    *day = fields.tm_mday;
}

eddy_string eddy_format_date(eddy_date date) {
    int year, month, day;
    eddy_split_date(date, &year, &month, &day);
    return eddy_format(year < 0 ? "%07d-%02d-%02d" : "%04d-%02d-%02d", year, month, day);
}
