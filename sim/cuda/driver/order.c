#include "sim/cuda/driver/order.h"

#include "sim/cuda/driver/contexts.h"

#include <stdlib.h>

/* How long a query waits for a host function that it started. */
enum { QUERY_PATIENCE_MS = 20 };

/* Work that needs more than its number. */
struct task {
  struct task *next;
  uint64_t time;
  enum { TASK_WAIT, TASK_HOLD, TASK_EFFECT, TASK_HOST_FUNCTION } kind;
  bool started, returned;
  struct mark awaited;
  void (*function)(void *);
  void *argument;
};

static struct {
  struct timeline *timelines;
  struct mark *recent; /* a ring of the last `lag` pieces of work */
  size_t oldest;
} devices[SIM_MAX_DEVICES];

static uint64_t host_functions_started;

/* Sets of marks, sorted by timeline. */

struct marks *drv_marks_share(struct marks *marks) {
  if (marks) marks->references++;
  return marks;
}

void drv_marks_drop(struct marks *marks) {
  if (marks && --marks->references == 0) free(marks);
}

static bool precedes(const struct timeline *a, const struct timeline *b) {
  return (uintptr_t)a < (uintptr_t)b;
}

static struct mark *find(struct marks *marks, const struct timeline *line) {
  size_t low = 0;
  size_t high = marks ? marks->count : 0;
  while (low < high) {
    const size_t middle = (low + high) / 2;
    if (marks->at[middle].line == line) return &marks->at[middle];
    if (precedes(marks->at[middle].line, line)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return NULL;
}

static void merge(struct marks **into, const struct mark *more, size_t more_count) {
  const struct marks *old = *into;
  const size_t old_count = old ? old->count : 0;
  struct marks *both = drv_resize(NULL, 1, sizeof *both + (old_count + more_count) * sizeof *more);
  *both = (struct marks){.references = 1};
  for (size_t i = 0, j = 0; i < old_count || j < more_count;) {
    const bool from_old =
        j == more_count || (i < old_count && precedes(old->at[i].line, more[j].line));
    const struct mark mark = from_old ? old->at[i++] : more[j++];
    if (drv_seen(mark)) continue;
    if (both->count && both->at[both->count - 1].line == mark.line) {
      both->at[both->count - 1].time = drv_max(both->at[both->count - 1].time, mark.time);
    } else {
      both->at[both->count++] = mark;
    }
  }
  drv_marks_drop(*into);
  *into = both;
}

void drv_marks_add(struct marks **marks, struct mark mark) {
  struct mark *known = find(*marks, mark.line);
  if (known && (*marks)->references == 1) {
    known->time = drv_max(known->time, mark.time);
  } else {
    merge(marks, &mark, 1);
  }
}

void drv_marks_add_point(struct marks **marks, struct point point) {
  if (point.before) merge(marks, point.before->at, point.before->count);
  drv_marks_add(marks, point.mark);
}

bool drv_ordered(struct mark mark, const struct timeline *line) {
  if (drv_seen(mark) || mark.line == line) return true;
  const struct mark *known = line ? find(line->before, mark.line) : NULL;
  return known && known->time >= mark.time;
}

/* Timelines. */

struct timeline *drv_timelines(int device) {
  return devices[device].timelines;
}

struct timeline *drv_timeline_open(CUcontext context, int device) {
  struct timeline *line = devices[device].timelines;
  while (line && !(line->retired && line->seen == line->queued)) line = line->next;
  if (!line) {
    line = drv_new(sizeof *line);
    line->next = devices[device].timelines;
    devices[device].timelines = line;
  }
  drv_marks_drop(line->before);
  line->before = NULL;
  line->context = context;
  line->device = device;
  line->blocking = line->retired = false;
  return line;
}

static void pop(struct timeline *line) {
  struct task *task = line->first;
  line->first = task->next;
  if (task->kind == TASK_EFFECT) free(task->argument);
  free(task);
}

void drv_order_reset(void) {
  for (int device = 0; device < SIM_MAX_DEVICES; device++) {
    while (devices[device].timelines) {
      struct timeline *line = devices[device].timelines;
      devices[device].timelines = line->next;
      while (line->first) pop(line);
      drv_marks_drop(line->before);
      free(line);
    }
    free(devices[device].recent);
    devices[device].recent = NULL;
    devices[device].oldest = 0;
  }
}

/* Running work. */

enum urge { URGE_ASKED, URGE_DUE, URGE_TOLD };

static bool run(struct mark mark, enum urge urge);

/* Recursion is as deep as a chain of waits, in which no timeline comes twice. */
static bool run_task(const struct timeline *line, struct task *task, bool allowed) {
  const bool told = task->time <= line->told;
  switch (task->kind) {
    case TASK_WAIT:
      if (told) return run(task->awaited, URGE_TOLD);
      return run(task->awaited, task->time <= line->due ? URGE_DUE : URGE_ASKED);
    case TASK_HOLD: return told;
    case TASK_EFFECT:
      if (allowed) task->function(task->argument);
      return allowed;
    case TASK_HOST_FUNCTION:
      if (allowed && !task->started) {
        task->started = true;
        host_functions_started++;
        drv_callback_start(task->function, task->argument, &task->returned);
      }
      return task->returned;
  }
  return false;
}

/* Runs what may run, and says whether the mark was reached. It never blocks. */
static bool run(struct mark mark, enum urge urge) {
  struct timeline *line = mark.line;
  if (!line) return true;
  if (urge >= URGE_DUE) line->due = drv_max(line->due, mark.time);
  if (urge == URGE_TOLD) line->told = drv_max(line->told, mark.time);
  const uint64_t allowed =
      drv.config.pace == SIM_WHEN_ASKED ? mark.time : drv_min(mark.time, line->due);
  while (line->finished < mark.time) {
    struct task *task = line->first;
    if (task && task->time == line->finished + 1) {
      if (!run_task(line, task, task->time <= allowed)) return false;
      line->finished++;
      pop(line);
    } else {
      const uint64_t reach = task ? drv_min(allowed, task->time - 1) : allowed;
      if (reach <= line->finished) return false;
      line->finished = reach;
    }
  }
  return true;
}

void drv_finish(struct mark mark) {
  while (!run(mark, URGE_TOLD)) drv_callback_wait();
}

static void see(struct mark mark) {
  if (mark.line) mark.line->seen = drv_max(mark.line->seen, mark.time);
}

void drv_marks_see(const struct marks *marks) {
  for (size_t i = 0; marks && i < marks->count; i++) see(marks->at[i]);
}

static void see_point(struct point point) {
  see(point.mark);
  drv_marks_see(point.before);
}

bool drv_query(struct point point) {
  if (drv_seen(point.mark)) return true;
  const uint64_t started = host_functions_started;
  drv_marks_share(point.before);
  bool finished = run(point.mark, URGE_ASKED);
  while (!finished && host_functions_started != started &&
         drv_callback_wait_for(QUERY_PATIENCE_MS)) {
    finished = run(point.mark, URGE_ASKED);
  }
  if (finished) see_point(point);
  drv_marks_drop(point.before);
  return finished;
}

void drv_synchronize(struct point point) {
  if (drv_seen(point.mark)) return;
  drv_marks_share(point.before);
  drv_finish(point.mark);
  see_point(point);
  drv_marks_drop(point.before);
}

void drv_finish_device(int device, CUcontext context, bool seen) {
  for (struct timeline *line = devices[device].timelines; line; line = line->next) {
    const bool is_part =
        context && drv_context_is_primary(context) && line->context && line->context->green;
    if (context && line->context != context && !is_part) continue;
    const struct point end = {{line, line->queued}, line->before};
    if (seen) {
      drv_synchronize(end);
    } else {
      drv_finish(end.mark);
    }
  }
}

bool drv_device_is_busy(int device) {
  const struct timeline *line = devices[device].timelines;
  while (line && line->finished == line->queued) line = line->next;
  return line != NULL;
}

/* Queueing work. */

struct point drv_now(struct timeline *line) {
  return (struct point){{line, line->queued}, drv_marks_share(line->before)};
}

static void append(struct timeline *line, struct task task) {
  struct task *added = drv_resize(NULL, 1, sizeof *added);
  *added = task;
  added->time = line->queued + 1;
  *(line->first ? &line->last->next : &line->first) = added;
  line->last = added;
}

void drv_wait(struct timeline *line, struct point point) {
  if (drv_ordered(point.mark, line)) return;
  drv_marks_add_point(&line->before, point);
  append(line, (struct task){.kind = TASK_WAIT, .awaited = point.mark});
  line->queued++;
}

/* Returns the work that is now `lag` pieces old, if any. */
static struct mark age(struct mark newest) {
  const size_t lag = drv.config.lag;
  if (lag == 0) return newest;
  const int device = newest.line->device;
  if (!devices[device].recent) devices[device].recent = drv_new(lag * sizeof newest);
  const struct mark oldest = devices[device].recent[devices[device].oldest];
  devices[device].recent[devices[device].oldest] = newest;
  devices[device].oldest = (devices[device].oldest + 1) % lag;
  return oldest;
}

void drv_queue(struct timeline *line) {
  const struct mark mark = {line, ++line->queued};
  if (drv.config.unchecked) {
    drv_synchronize((struct point){.mark = mark});
  } else if (drv.config.pace == SIM_LAGGING) {
    run(age(mark), URGE_DUE);
  }
}

void drv_queue_hold(struct timeline *line) {
  append(line, (struct task){.kind = TASK_HOLD});
  drv_queue(line);
}

void drv_queue_host_function(struct timeline *line, CUhostFn function, void *argument) {
  append(line,
         (struct task){.kind = TASK_HOST_FUNCTION, .function = function, .argument = argument});
  drv_queue(line);
}

void drv_queue_effect(struct timeline *line, void (*effect)(void *), void *argument) {
  append(line, (struct task){.kind = TASK_EFFECT, .function = effect, .argument = argument});
  drv_queue(line);
}
