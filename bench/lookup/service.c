// A service that takes as little CPU as it can from the client beside it. It answers every GET with one zone, and
// a POST of an array of keys with a zone for each, after the microseconds in its argument. It listens on loopback, and
// prints its port.
#define _GNU_SOURCE
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { MAX_SOCKETS = 1 << 16, MAX_EVENTS = 512, MAX_KEYS = 10000 };

static const char REPLY[] = "HTTP/1.1 200 OK\r\ncontent-length: 15\r\n\r\n{\"zone\":\"z-17\"}";
static const char BATCH_ITEM[] = "{\"zone\":\"z-17\"},";

static struct {
    // The last four bytes that it sent.
    uint32_t tail;
    // Distinguishes it from an earlier connection with the same descriptor.
    uint32_t serial;
    // 0 between requests.
    char method_initial;
    // The number of keys so far in a POST's body, or 0 before the body. No key may contain `,` or `]`.
    int key_count;
} clients[MAX_SOCKETS];

// A ring, in the order of `due`, since every delay is the same.
static struct {
    int socket;
    uint32_t serial;
    int key_count;
    int64_t due;
} pending_replies[MAX_SOCKETS];
static uint16_t first_pending, next_pending;

static int64_t read_nanos(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

// `key_count` is 0 for a GET.
static void send_reply(int socket, int key_count) {
    if (key_count == 0) {
        send(socket, REPLY, sizeof REPLY - 1, MSG_NOSIGNAL);
        return;
    }
    static char response[64 + MAX_KEYS * sizeof BATCH_ITEM];
    size_t item_size = sizeof BATCH_ITEM - 1;
    size_t size = sprintf(response, "HTTP/1.1 200 OK\r\ncontent-length: %zu\r\n\r\n[", 1 + key_count * item_size);
    for (int index = 0; index < key_count; index++, size += item_size) {
        memcpy(response + size, BATCH_ITEM, item_size);
    }
    response[size - 1] = ']';
    send(socket, response, size, MSG_NOSIGNAL);
}

// Returns whether `byte` ends a request.
static int parse_byte(int socket, unsigned char byte) {
    if (clients[socket].key_count > 0) {
        clients[socket].key_count += byte == ',' && clients[socket].key_count < MAX_KEYS;
        return byte == ']';
    }
    if (clients[socket].method_initial == 0) {
        clients[socket].method_initial = byte;
    }
    clients[socket].tail = clients[socket].tail << 8 | byte;
    if (clients[socket].tail != 0x0d0a0d0a) {
        return 0;
    }
    clients[socket].key_count = clients[socket].method_initial == 'P';
    return clients[socket].key_count == 0;
}

static void add_to_poller(int poller, int socket) {
    struct epoll_event event = {.events = EPOLLIN, .data.fd = socket};
    epoll_ctl(poller, EPOLL_CTL_ADD, socket, &event);
}

static void receive_requests(int socket, int64_t delay) {
    unsigned char bytes[1 << 14];
    ssize_t count = recv(socket, bytes, sizeof bytes, 0);
    if (count <= 0) {
        clients[socket].serial++;
        clients[socket].key_count = clients[socket].method_initial = 0;
        close(socket);
    }
    for (ssize_t at = 0; at < count; at++) {
        if (!parse_byte(socket, bytes[at])) {
            continue;
        }
        int key_count = clients[socket].key_count;
        clients[socket].key_count = clients[socket].method_initial = 0;
        if (delay == 0) {
            send_reply(socket, key_count);
        } else {
            pending_replies[next_pending].socket = socket;
            pending_replies[next_pending].serial = clients[socket].serial;
            pending_replies[next_pending].key_count = key_count;
            pending_replies[next_pending++].due = read_nanos() + delay;
        }
    }
}

// Returns the nanoseconds until the next reply is due, less than a second.
static int64_t send_due_replies(void) {
    for (; first_pending != next_pending; first_pending++) {
        int64_t wait = pending_replies[first_pending].due - read_nanos();
        if (wait > 0) {
            return wait < 500000000 ? wait : 500000000;
        }
        if (pending_replies[first_pending].serial == clients[pending_replies[first_pending].socket].serial) {
            send_reply(pending_replies[first_pending].socket, pending_replies[first_pending].key_count);
        }
    }
    return 500000000;
}

int main(int count, char **arguments) {
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), poller = epoll_create1(0), yes = 1;
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    if (count != 2 || setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes) ||
        bind(listener, (struct sockaddr *)&address, length) || listen(listener, SOMAXCONN) ||
        getsockname(listener, (struct sockaddr *)&address, &length)) {
        perror("service DELAY_MICROSECONDS");
        return 1;
    }
    int64_t delay = atoll(arguments[1]) * 1000;
    prctl(PR_SET_TIMERSLACK, 1UL);
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
    add_to_poller(poller, listener);
    for (;;) {
        struct epoll_event events[MAX_EVENTS];
        struct timespec wait = {.tv_nsec = send_due_replies()};
        int ready = epoll_pwait2(poller, events, MAX_EVENTS, &wait, NULL);
        for (int index = 0; index < ready; index++) {
            if (events[index].data.fd != listener) {
                receive_requests(events[index].data.fd, delay);
                continue;
            }
            for (int client; (client = accept(listener, NULL, NULL)) >= 0 && client < MAX_SOCKETS;) {
                add_to_poller(poller, client);
            }
        }
    }
}
