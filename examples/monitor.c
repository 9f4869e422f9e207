/* Serves weir's stats to Prometheus while other threads allocate.
 *
 *   usage: monitor [PORT]     on 127.0.0.1; the default is 9464, and 0 picks a free one
 *
 * It uses the first GPU, or the host if there is none, and runs until interrupted. */
#include <arpa/inet.h>
#include <microhttpd.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

/* ---- The server ---- */

static enum MHD_Result respond(struct MHD_Connection *client, unsigned status, const char *body) {
  struct MHD_Response *response =
      MHD_create_response_from_buffer(strlen(body), (void *)body, MHD_RESPMEM_MUST_COPY);
  if (!response) return MHD_NO;
  MHD_add_response_header(response, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
  enum MHD_Result queued = MHD_queue_response(client, status, response);
  MHD_destroy_response(response);
  return queued;
}

static enum MHD_Result serve(void *allocator, struct MHD_Connection *client, const char *path,
                             const char *method, const char *version, const char *upload,
                             size_t *upload_size, void **state) {
  (void)version, (void)upload, (void)upload_size, (void)state;
  if (strcmp(method, "GET") != 0 || strcmp(path, "/metrics") != 0) {
    return respond(client, MHD_HTTP_NOT_FOUND, "Try /metrics.\n");
  }
  char *metrics = NULL;
  if (weir_prometheus(allocator, &metrics)) { /* safe from any thread */
    return respond(client, MHD_HTTP_INTERNAL_SERVER_ERROR, weir_last_error());
  }
  enum MHD_Result queued = respond(client, MHD_HTTP_OK, metrics);
  free(metrics);
  return queued;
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
  struct sockaddr_in address = {
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  struct MHD_Daemon *server =
      MHD_start_daemon(MHD_USE_AUTO_INTERNAL_THREAD, port, NULL, NULL, serve, allocator,
                       MHD_OPTION_SOCK_ADDR, &address, MHD_OPTION_END);
  if (!server) {
    perror("monitor: cannot listen");
    return EXIT_FAILURE;
  }
  port = MHD_get_daemon_info(server, MHD_DAEMON_INFO_BIND_PORT)->port;
  printf("http://127.0.0.1:%ld/metrics\n", port);
  fflush(stdout);

  worker workers[WORKERS];
  for (unsigned i = 0; i < WORKERS; i++) {
    workers[i] =
        (worker){.allocator = allocator, .device = device, .pool = i ? NULL : pool, .seed = i};
    if (pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0) continue;
    fprintf(stderr, "monitor: cannot start a thread\n");
    return EXIT_FAILURE;
  }

  for (int i = 0; i < WORKERS; i++) pthread_join(workers[i].thread, NULL);
  MHD_stop_daemon(server);
  weir_destroy(allocator);
  return EXIT_SUCCESS;
}
