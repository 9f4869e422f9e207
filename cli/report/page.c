#include "cli/report/page.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/console.h"
#include "cli/embedded.h"
#include "cli/summary.h"

/* The first bounds the size of the page, and how long it takes to open. */
enum { MAPPED_BLOCKS = 600 * 1000, LISTED_BLOCKS = 20, LISTED_TAGS = 10, MARKED_STEPS = 1000 };

typedef struct tag_use {
  uint64_t bytes, blocks; /* at one device's peak */
  bool shown;
} tag_use;

typedef struct page {
  FILE *out;
  const job *work;
  const replay_result *result;
  profile *seen;
  tag_use *tags;
} page;

/* ---- Blocks ---- */

static int larger_first(double left, double right) { return (left < right) - (left > right); }

static int compare_areas(const void *left, const void *right) {
  const profile_block *a = left, *b = right;
  const int order =
      larger_first((double)a->bytes * (a->end - a->start), (double)b->bytes * (b->end - b->start));
  return order ? order : larger_first(b->start, a->start);
}

static uint32_t tag_of(const page *p, const profile_block *block) {
  return trace_tag_of(&p->work->recording, block->start);
}

/* BLOCK_FIELDS in page.js names these numbers. */
static void write_block(page *p, const profile_block *block, uint64_t base, bool first) {
  const uint32_t tag = tag_of(p, block);
  p->tags[tag].shown = true;
  fprintf(p->out, "%s%" PRIu32 ",%" PRIu32 ",%" PRIu64 ",%" PRIu64 ",%u,%" PRIu32, first ? "" : ",",
          block->start, block->end - block->start, block->address - base, block->bytes,
          block->stream, tag);
}

static uint64_t lowest_address(const profile *seen, size_t device) {
  uint64_t lowest = 0;
  for (size_t i = 0; i < seen->blocks.count; i++) {
    const profile_block *block = &seen->blocks.items[i];
    if (block->device == device && (!lowest || block->address < lowest)) lowest = block->address;
  }
  return lowest;
}

static void write_map(page *p, size_t device, uint64_t base) {
  fputs(",\"blocks\":[", p->out);
  bool first = true;
  for (size_t i = 0; i < p->seen->blocks.count && i < MAPPED_BLOCKS; i++) {
    if (p->seen->blocks.items[i].device != device) continue;
    write_block(p, &p->seen->blocks.items[i], base, first);
    first = false;
  }
  fputc(']', p->out);
}

/* Pairs of a count and its bytes. Class n holds sizes above 2^(n-1) and up to 2^n. */
static void write_histogram(page *p, size_t device) {
  enum { CLASSES = 52 };
  size_t counts[CLASSES] = {0};
  double bytes[CLASSES] = {0};
  for (size_t i = 0; i < p->seen->blocks.count; i++) {
    const profile_block *block = &p->seen->blocks.items[i];
    if (block->device != device) continue;
    const int size_class = block->bytes > 1 ? 64 - __builtin_clzll(block->bytes - 1) : 0;
    counts[size_class]++;
    bytes[size_class] += (double)block->bytes;
  }
  fputs(",\"histogram\":[", p->out);
  for (size_t i = 0; i < CLASSES; i++) {
    fprintf(p->out, "%s[%zu,%.0f]", i ? "," : "", counts[i], bytes[i]);
  }
  fputc(']', p->out);
}

/* ---- The peak ---- */

/* The largest few of some items, largest first. */
typedef struct ranking {
  size_t limit, count;
  struct ranked {
    uint64_t bytes;
    size_t item;
  } best[LISTED_BLOCKS + 1];
} ranking;

static void rank(ranking *top, size_t item, uint64_t bytes) {
  size_t at = top->count;
  for (; at && top->best[at - 1].bytes < bytes; at--) top->best[at] = top->best[at - 1];
  top->best[at] = (struct ranked){bytes, item};
  top->count += top->count < top->limit;
}

static void write_peak(page *p, size_t device, uint64_t base) {
  const size_t peak = p->seen->devices[device].peak_event;
  ranking blocks = {.limit = LISTED_BLOCKS}, tags = {.limit = LISTED_TAGS};
  for (size_t i = 0; i < p->seen->blocks.count; i++) {
    const profile_block *block = &p->seen->blocks.items[i];
    if (block->device != device || block->start > peak || block->end <= peak) continue;
    rank(&blocks, i, block->bytes);
    p->tags[tag_of(p, block)].bytes += block->bytes;
    p->tags[tag_of(p, block)].blocks++;
  }
  fprintf(p->out, ",\"peakEvent\":%zu,\"largest\":[", peak);
  for (size_t i = 0; i < blocks.count; i++) {
    write_block(p, &p->seen->blocks.items[blocks.best[i].item], base, i == 0);
  }

  const size_t tag_count = trace_tag_count(&p->work->recording);
  for (size_t i = 0; i < tag_count; i++) {
    if (p->tags[i].bytes) rank(&tags, i, p->tags[i].bytes);
  }
  fputs("],\"byTag\":[", p->out);
  for (size_t i = 0; i < tags.count; i++) {
    tag_use *use = &p->tags[tags.best[i].item];
    use->shown = true;
    fprintf(p->out, "%s{\"tag\":%zu,\"bytes\":%" PRIu64 ",\"blocks\":%" PRIu64 "}", i ? "," : "",
            tags.best[i].item, use->bytes, use->blocks);
  }
  fputc(']', p->out);
  for (size_t i = 0; i < tag_count; i++) p->tags[i].bytes = p->tags[i].blocks = 0;
}

/* ---- Devices ---- */

static void write_levels(FILE *out, const profile_device *device) {
  const profile_waste *waste = &device->waste;
  fprintf(out,
          ",\"fullest\":{\"event\":%zu,\"live\":%" PRIu64 ",\"reserved\":%" PRIu64
          "},\"waste\":{\"rounding\":%" PRIu64 ",\"pending\":%" PRIu64 ",\"smallFree\":%" PRIu64
          ",\"largestFree\":%" PRIu64 ",\"scatteredFree\":%" PRIu64 "},\"samples\":[",
          device->fullest_event, device->fullest.live, device->fullest.reserved, waste->rounding,
          waste->pending, waste->small_free, waste->largest_free, waste->scattered_free);
  for (size_t i = 0; i < device->sample_count; i++) {
    fprintf(out, "%s[%" PRIu64 ",%" PRIu64 "]", i ? "," : "", device->samples[i].live,
            device->samples[i].reserved);
  }
  fputc(']', out);
}

static void write_device(page *p, size_t index) {
  const replay_device *device = &p->result->devices[index];
  const uint64_t base = lowest_address(p->seen, index);
  fputs(index ? ",{\"label\":" : "{\"label\":", p->out);
  console_json_string(p->out, device->label);
  fprintf(p->out,
          ",\"peakLive\":%" PRIu64 ",\"peakReserved\":%" PRId64 ",\"recordedReserved\":%" PRIu64
          ",\"base\":\"%" PRIu64 "\"",
          device->peak_live, device->stats.reserved_bytes.all.peak, device->recorded_reserved,
          base);
  write_levels(p->out, &p->seen->devices[index]);
  write_histogram(p, index);
  write_peak(p, index, base);
  write_map(p, index, base);
  fputc('}', p->out);
}

/* ---- The whole ---- */

static void write_text_member(FILE *out, const char *name, const char *text) {
  fprintf(out, ",\"%s\":", name);
  console_json_string(out, text);
}

static void write_steps_and_streams(page *p) {
  const trace *recording = &p->work->recording;
  fputs(",\"steps\":[", p->out);
  for (size_t i = 0, count = 0; p->result->steps <= MARKED_STEPS && i < p->result->events; i++) {
    if (recording->events[i].op == TRACE_STEP) fprintf(p->out, "%s%zu", count++ ? "," : "", i);
  }
  fputs("],\"streams\":[", p->out);
  for (size_t i = 0; i < recording->stream_count; i++) {
    const uint64_t number = recording->streams[i].number;
    const bool is_handle = number > UINT16_MAX;
    if (i) fputc(',', p->out);
    fprintf(p->out, is_handle ? "\"0x%" PRIx64 "\"" : "\"%" PRIu64 "\"", number);
  }
  fputc(']', p->out);
}

static void write_data(page *p) {
  const trace *recording = &p->work->recording;
  const replay_result *result = p->result;
  fprintf(p->out,
          "{\"events\":%zu,\"eventsPerSample\":%zu,\"blockCount\":%zu,\"earlierBlocks\":%zu"
          ",\"cutShort\":%d,\"skippedRequests\":%zu,\"privateBytes\":%" PRIu64 ",\"busiest\":%td",
          result->events, p->seen->events_per_sample, p->seen->blocks.count,
          recording->earlier_blocks, recording->cut_short,
          p->work->arguments.retry_failed ? 0 : recording->failed_requests,
          recording->private_bytes, replay_busiest(result) - result->devices);
  write_text_member(p->out, "file", basename(p->work->name));
  write_text_member(p->out, "format", trace_format_name(recording->format));
  write_text_member(p->out, "target", summary_target_name(&p->work->arguments.target));
  write_text_member(p->out, "failure", result->failure);
  write_steps_and_streams(p);
  fputs(",\"devices\":[", p->out);
  for (size_t i = 0; i < result->device_count; i++) write_device(p, i);
  fputs("],\"tags\":{\"0\":\"\"", p->out);
  for (uint32_t tag = 1; tag < trace_tag_count(recording); tag++) {
    if (!p->tags[tag].shown) continue;
    fprintf(p->out, ",\"%" PRIu32 "\":", tag);
    console_json_string(p->out, trace_tag_text(recording, tag));
  }
  fputs("}}", p->out);
}

/* Writes the template up to `marker`, and steps over that. */
static void copy_until(FILE *out, embedded_file *rest, const char *marker) {
  const unsigned char *found = memmem(rest->bytes, rest->size, marker, strlen(marker));
  const size_t length = (size_t)(found - rest->bytes), taken = length + strlen(marker);
  fwrite(rest->bytes, 1, length, out);
  *rest = (embedded_file){rest->bytes + taken, rest->size - taken};
}

bool page_write(FILE *out, const job *work, const replay_result *result, profile *seen) {
  page p = {out, work, result, seen, calloc(trace_tag_count(&work->recording), sizeof(tag_use))};
  if (!p.tags) return false;
  /* If the map must leave blocks out, let it be those that would cover the least of it. */
  qsort(seen->blocks.items, seen->blocks.count, sizeof(profile_block), compare_areas);

  embedded_file rest = embedded_html;
  copy_until(out, &rest, "/* page.css */");
  fwrite(embedded_css.bytes, 1, embedded_css.size, out);
  copy_until(out, &rest, "/* data */");
  write_data(&p);
  copy_until(out, &rest, "/* page.js */");
  fwrite(embedded_js.bytes, 1, embedded_js.size, out);
  fwrite(rest.bytes, 1, rest.size, out);
  free(p.tags);
  return true;
}
