/* Serves weir's stats to Prometheus while other threads allocate.
 *
 *   usage: monitor [PORT]     on 127.0.0.1; the default is 9464, and 0 picks a free one
 *
 * It uses the first GPU, or the host if there is none, and runs until interrupted. */
#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "weir/pool.h"
#include "weir/stats.h"

enum { WORKERS = 3, BLOCKS_EACH = 32 };

static atomic_bool stopping;

static void stop(int signal_number) {
  (void)signal_number;
  stopping = true;
}

/* ---- The application ---- */

typedef struct worker {
  pthread_t thread;
  weir_allocator *allocator;
  weir_device *device;
  weir_pool *pool; /* null for the device's default one */
  unsigned seed;
} worker;

static void *work(void *argument) {
  worker *self = argument;
  void *blocks[BLOCKS_EACH] = {0};
  while (!stopping) {
    void **block = &blocks[rand_r(&self->seed) % BLOCKS_EACH];
    size_t size = (size_t)1000 << rand_r(&self->seed) % 13;
    weir_free(self->allocator, *block);
    weir_status status = self->pool ? weir_pool_alloc(self->pool, size, 0, NULL, block)
                                    : weir_alloc(self->device, size, NULL, block);
    if (status) fprintf(stderr, "monitor: %s\n", weir_last_error());
    usleep(1000);
  }
  for (int i = 0; i < BLOCKS_EACH; i++) weir_free(self->allocator, blocks[i]);
  return NULL;
}

/* ---- The server: just enough HTTP for a scraper ---- */

static int listen_on_loopback(uint16_t port) {
  struct sockaddr_in address = {
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  int listener = socket(AF_INET, SOCK_STREAM, 0);
  if (listener < 0 || setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
      bind(listener, (struct sockaddr *)&address, size) || listen(listener, 16) ||
      getsockname(listener, (struct sockaddr *)&address, &size)) {
    perror("monitor: cannot listen");
    exit(EXIT_FAILURE);
  }
  printf("http://127.0.0.1:%d/metrics\n", ntohs(address.sin_port));
  fflush(stdout);
  return listener;
}

static void respond(int client, const char *status, const char *body) {
  dprintf(client,
          "HTTP/1.0 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
          "Content-Length: %zu\r\n\r\n%s",
          status, strlen(body), body);
}

static void serve(weir_allocator *allocator, int client) {
  struct timeval patience = {.tv_sec = 2};
  setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  setsockopt(client, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  char request[4096] = "";
  for (size_t length = 0; !strstr(request, "\r\n\r\n");) {
    ssize_t got = read(client, request + length, sizeof request - 1 - length);
    if (got <= 0) return;
    length += (size_t)got;
  }

  static const char wanted[] = "GET /metrics ";
  char *metrics = NULL;
  if (strncmp(request, wanted, strlen(wanted)) != 0) {
    respond(client, "404 Not Found", "Try /metrics.\n");
  } else if (weir_prometheus(allocator, &metrics) == WEIR_OK) { /* safe from any thread */
    respond(client, "200 OK", metrics);
  } else {
    respond(client, "500 Internal Server Error", weir_last_error());
  }
  free(metrics);
}

int main(int argc, char **argv) {
  const char *digits = argc > 1 ? argv[1] : "9464";
  char *end = NULL;
  long port = strtol(digits, &end, 10);
  if (argc > 2 || end == digits || *end || port < 0 || port > UINT16_MAX) {
    fprintf(stderr, "usage: monitor [PORT]\n");
    return 2;
  }

  weir_allocator *allocator = NULL;
  weir_device *device = NULL;
  weir_pool *pool = NULL;
  weir_pool_options pool_options = WEIR_POOL_OPTIONS_INIT;
  pool_options.name = "kv cache";
  if (weir_create(NULL, &allocator) ||
      (weir_device_get(allocator, WEIR_CUDA, 0, &device) &&
       weir_device_get(allocator, WEIR_HOST, 0, &device)) ||
      weir_pool_create(device, &pool_options, &pool)) {
    fprintf(stderr, "monitor: %s\n", weir_last_error());
    return EXIT_FAILURE;
  }

  signal(SIGINT, stop);
  signal(SIGTERM, stop);
  signal(SIGPIPE, SIG_IGN);
  struct pollfd listener = {.fd = listen_on_loopback((uint16_t)port), .events = POLLIN};
  worker workers[WORKERS];
  for (unsigned i = 0; i < WORKERS; i++) {
    workers[i] =
        (worker){.allocator = allocator, .device = device, .pool = i ? NULL : pool, .seed = i};
    if (pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0) continue;
    fprintf(stderr, "monitor: cannot start a thread\n");
    return EXIT_FAILURE;
  }

  while (!stopping) {
    int client = poll(&listener, 1, 100) > 0 ? accept(listener.fd, NULL, NULL) : -1;
    if (client < 0) continue;
    serve(allocator, client);
    close(client);
  }

  for (int i = 0; i < WORKERS; i++) pthread_join(workers[i].thread, NULL);
  close(listener.fd);
  weir_destroy(allocator);
  return EXIT_SUCCESS;
}
