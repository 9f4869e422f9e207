/* A registered back end: the table for one type of device, and whether it may still be called. */
#ifndef ALLOCATOR_DRIVER_BACKEND_H
#define ALLOCATOR_DRIVER_BACKEND_H

#include <stdatomic.h>

#include "weir/backend.h"

enum { MAX_DEVICES = 64 }; /* a set of peers is one word */

/* What the core knows of a back end beyond its table. Only built-in ones differ from the plain. */
typedef struct backend_traits {
  int driver_type;  /* whose driver and streams it uses: its own type, or CUDA for pinned memory */
  bool builtin;     /* its driver is shared with the process's other allocators */
  bool driverless;  /* so it goes on working in a forked child, and during exit */
  bool replaceable; /* by a program's own, until it is probed */
} backend_traits_t;

typedef struct backend {
  struct backend *_Atomic next;
  int type;
  char name[32];
  weir_backend table;
  void *context;
  backend_traits_t traits;
  atomic_bool probed; /* its driver may be loaded */
  atomic_int count;   /* of devices; -1 until known */
  bool forked;        /* a parent process loaded its driver */
  weir_device *_Atomic devices[MAX_DEVICES];
} backend_t;

/* Refuses a table that has only part of a group of entries. */
weir_status backend_check_table(const weir_backend *table);

/* Fails, with the reason, once a fork or the process's exit has put the driver out of reach. */
weir_status backend_ready(const backend_t *backend);

weir_status backend_forked_error(const char *label);

/* Says that the process is exiting. False if that was known. */
bool backends_note_exit(void);

#endif
