/* Graphs: recorded work that can be replayed, and the user objects that live as long. */
#ifndef WEIR_SIM_CUDA_DRIVER_GRAPHS_H
#define WEIR_SIM_CUDA_DRIVER_GRAPHS_H

#include "sim/cuda/driver/work.h"

struct node {
  enum {
    NODE_WORK,
    NODE_SIGNAL, /* an event recorded in the capture */
    NODE_WAIT,   /* for the node `signal` */
    NODE_RECORD_EVENT,
    NODE_WAIT_EVENT,
  } kind;
  size_t lane; /* the capturing stream: 0 is the one that began the capture */
  size_t signal;
  CUevent event;
  struct work work;
};

struct graph {
  struct range handle;
  enum { GRAPH_CAPTURING, GRAPH_COMPLETE, GRAPH_EXECUTABLE, GRAPH_DESTROYED } state;
  size_t launches; /* that have not finished */
  struct node *nodes;
  size_t node_count, node_room, lanes;
  struct holding *holdings;
};

struct graph *drv_graph_create(void);
void drv_graph_destroy(struct graph *graph);
size_t drv_graph_add(struct graph *graph, struct node node); /* returns its index */
/* Does lane 0 come after the work of all others? */
bool drv_graph_is_joined(const struct graph *graph);
CUresult drv_graph_launch(CUgraphExec handle, CUstream stream);
void drv_graphs_reset(void);

#endif
