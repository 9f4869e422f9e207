#include "sim/cuda/driver/graphs.h"

#include <stdlib.h>

#include "sim/cuda/driver/capture.h"
#include "sim/cuda/driver/events.h"

struct user_object {
  struct range handle;
  uint64_t own_references, graph_references;
  CUhostFn destructor;
  void *argument;
  struct marks *launches; /* which its destructor tells the host have finished */
};

/* A graph's references to a user object. */
struct holding {
  struct holding *next;
  struct user_object *object;
  uint64_t count;
};

static void *graphs, *user_objects;

/* User objects. */

static struct user_object *find_object(CUuserObject handle) {
  struct user_object *object = drv_tree_at(&user_objects, (uintptr_t)handle);
  if (!object) drv_abort("%p is not a live user object", (void *)handle);
  return object;
}

static void free_object(void *memory) {
  drv_marks_drop(((struct user_object *)memory)->launches);
  free(memory);
}

static void destroy_if_unused(struct user_object *object) {
  if (object->own_references || object->graph_references) return;
  drv_marks_see(object->launches);
  drv_callback_defer(object->destructor, object->argument);
  drv_tree_remove(&user_objects, &object->handle);
  drv.user_objects--;
  free_object(object);
}

static struct holding *holding_of(struct graph *graph, struct user_object *object) {
  struct holding *holding = graph->holdings;
  while (holding && (holding->object != object || holding->count == 0)) holding = holding->next;
  return holding;
}

static void hold(struct graph *graph, struct user_object *object, uint64_t count) {
  struct holding *holding = holding_of(graph, object);
  if (!holding) {
    holding = drv_new(sizeof *holding);
    *holding = (struct holding){graph->holdings, object, 0};
    graph->holdings = holding;
  }
  holding->count += count;
  object->graph_references += count;
}

static void let_go(struct holding *holding, uint64_t count) {
  holding->count -= count;
  holding->object->graph_references -= count;
  destroy_if_unused(holding->object);
}

/* Graphs. */

struct graph *drv_graph_create(void) {
  struct graph *graph = drv_new(sizeof *graph);
  *graph = (struct graph){.handle = drv_new_handle(), .state = GRAPH_COMPLETE, .lanes = 1};
  drv_tree_add(&graphs, &graph->handle);
  return graph;
}

static void free_graph(void *memory) {
  struct graph *graph = memory;
  while (graph->holdings) {
    struct holding *holding = graph->holdings;
    graph->holdings = holding->next;
    free(holding);
  }
  free(graph->nodes);
  free(graph);
}

void drv_graph_destroy(struct graph *graph) {
  graph->state = GRAPH_DESTROYED;
  if (graph->launches) return;
  for (struct holding *holding = graph->holdings; holding; holding = holding->next) {
    if (holding->count) let_go(holding, holding->count);
  }
  drv_tree_remove(&graphs, &graph->handle);
  free_graph(graph);
}

void drv_graphs_reset(void) {
  drv_tree_clear(&graphs, free_graph);
  drv_tree_clear(&user_objects, free_object);
}

size_t drv_graph_add(struct graph *graph, struct node node) {
  if (graph->node_count == graph->node_room) {
    graph->node_room = 2 * graph->node_room + 8;
    graph->nodes = drv_resize(graph->nodes, graph->node_room, sizeof node);
  }
  graph->nodes[graph->node_count] = node;
  return graph->node_count++;
}

bool drv_graph_is_joined(const struct graph *graph) {
  size_t *covered = drv_new(graph->lanes * sizeof *covered); /* nodes below this, by lane */
  bool joined = true;
  covered[0] = graph->node_count;
  for (size_t i = graph->node_count; i--;) {
    const struct node *node = &graph->nodes[i];
    if (i >= covered[node->lane]) {
      joined &= node->kind == NODE_SIGNAL || node->kind == NODE_WAIT;
    } else if (node->kind == NODE_WAIT) {
      size_t *other = &covered[graph->nodes[node->signal].lane];
      *other = drv_max(*other, node->signal + 1);
    }
  }
  free(covered);
  return joined;
}

static struct graph *find_graph(const void *handle, bool executable) {
  struct graph *graph = drv_tree_at(&graphs, (uintptr_t)handle);
  if (!graph || graph->state == GRAPH_DESTROYED ||
      (graph->state == GRAPH_EXECUTABLE) != executable) {
    drv_abort("%p is not a live %sgraph", handle, executable ? "executable " : "");
  }
  return graph;
}

static CUresult find_complete(CUgraph handle, struct graph **out) {
  *out = find_graph(handle, false);
  if ((*out)->state == GRAPH_COMPLETE) return CUDA_SUCCESS;
  return drv_refuse(CUDA_ERROR_ILLEGAL_STATE, "the graph is still being captured");
}

static CUresult copy_graph(CUgraph handle, struct graph **out) {
  struct graph *graph;
  TRY(find_complete(handle, &graph));
  *out = drv_graph_create();
  (*out)->lanes = graph->lanes;
  for (size_t i = 0; i < graph->node_count; i++) drv_graph_add(*out, graph->nodes[i]);
  for (const struct holding *holding = graph->holdings; holding; holding = holding->next) {
    if (holding->count) hold(*out, holding->object, holding->count);
  }
  return CUDA_SUCCESS;
}

/* Launching. Each lane runs on a timeline of its own, so that branches can race as they would. */

static void replay_work(const struct work *work, struct timeline *line) {
  if (!drv_work_can_run(work, line->context)) {
    drv.devices[line->device].sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
    return;
  }
  if (work->access == ACCESS_CLAIM) drv_check_graph_owns(work->dst.address, work->width);
  drv_work_queue(work, line);
}

static void replay(const struct graph *graph, struct timeline *origin) {
  struct timeline **lanes = (struct timeline **)drv_new(graph->lanes * sizeof(struct timeline *));
  struct point *signals = drv_new(graph->node_count * sizeof *signals + 1);
  lanes[0] = origin;
  for (size_t lane = 1; lane < graph->lanes; lane++) {
    lanes[lane] = drv_timeline_open(origin->context, origin->device);
  }
  for (size_t i = 0; i < graph->node_count; i++) {
    const struct node *node = &graph->nodes[i];
    struct timeline *line = lanes[node->lane];
    switch (node->kind) {
      case NODE_WORK: replay_work(&node->work, line); break;
      case NODE_SIGNAL: signals[i] = drv_now(line); break;
      case NODE_WAIT: drv_wait(line, signals[node->signal]); break;
      case NODE_WAIT_EVENT: drv_wait(line, node->event->point); break;
      case NODE_RECORD_EVENT:
        if (node->event->context) drv_event_set(node->event, line);
        break;
    }
  }
  for (size_t lane = 1; lane < graph->lanes; lane++) {
    drv_wait(origin, (struct point){{lanes[lane], lanes[lane]->queued}, lanes[lane]->before});
    lanes[lane]->retired = true;
  }
  for (size_t i = 0; i < graph->node_count; i++) drv_marks_drop(signals[i].before);
  free(signals);
  free((void *)lanes);
}

struct launch {
  struct graph *graph;
};

static void end_launch(void *argument) {
  struct graph *graph = ((struct launch *)argument)->graph;
  graph->launches--;
  if (graph->state == GRAPH_DESTROYED) drv_graph_destroy(graph);
}

CUresult drv_graph_launch(CUgraphExec handle, CUstream stream) {
  struct graph *graph = find_graph(handle, true);
  TRY(drv_stream_enter(stream));
  if (stream->capture) {
    return drv_capture_break(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                             "the stream is capturing");
  }
  struct launch *launch = drv_new(sizeof *launch);
  launch->graph = graph;
  graph->launches++;
  replay(graph, stream->line);
  const struct point end = drv_now(stream->line);
  for (const struct holding *holding = graph->holdings; holding; holding = holding->next) {
    if (holding->count) drv_marks_add_point(&holding->object->launches, end);
  }
  drv_marks_drop(end.before);
  drv_queue_effect(stream->line, end_launch, launch);
  return CUDA_SUCCESS;
}

/* Entry points. */

CUresult on_cuGraphCreate(CUgraph *out, unsigned flags) {
  if (flags) return drv_refuse(CUDA_ERROR_INVALID_VALUE, "flags must be 0");
  *out = drv_pointer(drv_graph_create()->handle.start);
  return CUDA_SUCCESS;
}

CUresult on_cuGraphClone(CUgraph *out, CUgraph handle) {
  struct graph *copy;
  TRY(copy_graph(handle, &copy));
  *out = drv_pointer(copy->handle.start);
  return CUDA_SUCCESS;
}

CUresult on_cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph handle,
                                        unsigned long long flags) {
  (void)flags; /* they concern kinds of node that cannot be made here */
  struct graph *copy;
  TRY(copy_graph(handle, &copy));
  copy->state = GRAPH_EXECUTABLE;
  *out = drv_pointer(copy->handle.start);
  return CUDA_SUCCESS;
}

CUresult on_cuGraphDestroy(CUgraph handle) {
  struct graph *graph;
  TRY(find_complete(handle, &graph));
  drv_graph_destroy(graph);
  return CUDA_SUCCESS;
}

CUresult on_cuGraphExecDestroy(CUgraphExec handle) {
  drv_graph_destroy(find_graph(handle, true));
  return CUDA_SUCCESS;
}

/* The nodes can be counted and told apart, and no more. */
CUresult on_cuGraphGetNodes(CUgraph handle, CUgraphNode *nodes, size_t *count) {
  const struct graph *graph = find_graph(handle, false);
  size_t found = 0;
  for (size_t i = 0; i < graph->node_count && (!nodes || found < *count); i++) {
    if (graph->nodes[i].kind != NODE_WORK) continue;
    if (nodes) nodes[found] = drv_pointer(i + 1);
    found++;
  }
  *count = found;
  return CUDA_SUCCESS;
}

CUresult on_cuGraphLaunch(CUgraphExec handle, CUstream stream) {
  TRY(drv_stream_find(stream, &stream));
  return drv_graph_launch(handle, stream);
}

static CUresult check_count(unsigned count, uint64_t most) {
  if (count && count <= most) return CUDA_SUCCESS;
  return drv_refuse(CUDA_ERROR_INVALID_VALUE, "%u references are none, or too many", count);
}

CUresult on_cuUserObjectCreate(CUuserObject *out, void *argument, CUhostFn destructor,
                               unsigned count, unsigned flags) {
  TRY(check_count(count, INT32_MAX));
  if (!destructor || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC) {
    return drv_refuse(CUDA_ERROR_INVALID_VALUE, "it needs a destructor and NO_DESTRUCTOR_SYNC");
  }
  struct user_object *object = drv_new(sizeof *object);
  *object = (struct user_object){drv_new_handle(), count, 0, destructor, argument, NULL};
  drv_tree_add(&user_objects, &object->handle);
  drv.user_objects++;
  *out = drv_pointer(object->handle.start);
  return CUDA_SUCCESS;
}

CUresult on_cuUserObjectRetain(CUuserObject handle, unsigned count) {
  TRY(check_count(count, INT32_MAX));
  find_object(handle)->own_references += count;
  return CUDA_SUCCESS;
}

CUresult on_cuUserObjectRelease(CUuserObject handle, unsigned count) {
  struct user_object *object = find_object(handle);
  TRY(check_count(count, object->own_references));
  object->own_references -= count;
  destroy_if_unused(object);
  return CUDA_SUCCESS;
}

CUresult on_cuGraphRetainUserObject(CUgraph graph, CUuserObject handle, unsigned count,
                                    unsigned flags) {
  struct user_object *object = find_object(handle);
  const bool moves = flags == CU_GRAPH_USER_OBJECT_MOVE;
  if (flags && !moves) return drv_refuse(CUDA_ERROR_INVALID_VALUE, "unknown flags");
  TRY(check_count(count, moves ? object->own_references : INT32_MAX));
  hold(find_graph(graph, false), object, count);
  if (moves) object->own_references -= count;
  return CUDA_SUCCESS;
}

CUresult on_cuGraphReleaseUserObject(CUgraph graph, CUuserObject handle, unsigned count) {
  struct holding *holding = holding_of(find_graph(graph, false), find_object(handle));
  if (!holding) return drv_refuse(CUDA_ERROR_INVALID_VALUE, "the graph does not hold the object");
  TRY(check_count(count, holding->count));
  let_go(holding, count);
  return CUDA_SUCCESS;
}
