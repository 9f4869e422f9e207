#include <stdlib.h>
#include <string.h>

#include "sim/cuda/driver/base.h"

sim_config sim_defaults(void) {
  return (sim_config){.devices = 1,
                      .driver_version = 13000,
                      .capacity = (size_t)80 << 30,
                      .address_space = (size_t)64 << 40,
                      .vmm = true,
                      .peers = true,
                      .strict_pitch = true,
                      .aligned_reservations = true};
}

sim_config sim_configuration(void) { return drv.config; }

enum form { FORM_INT, FORM_SIZE, FORM_BOOL };

struct key {
  const char *name;
  size_t offset;
  enum form form;
  size_t most;
  const char *words[3]; /* for the values 0, 1 and 2 */
};

#define KEY(member, ...) \
  { #member, offsetof(sim_config, member), __VA_ARGS__ }
#define SIZE_KEY(member) KEY(member, FORM_SIZE, SIZE_MAX, {NULL})
#define BOOL_KEY(member) KEY(member, FORM_BOOL, 1, {"false", "true"})

_Static_assert(sizeof(sim_pace) == sizeof(int) && sizeof(sim_rdma) == sizeof(int), "enums");

static const struct key keys[] = {
    KEY(devices, FORM_INT, SIM_MAX_DEVICES, {NULL}),
    KEY(driver_version, FORM_INT, INT32_MAX, {NULL}),
    KEY(pace, FORM_INT, SIM_LAGGING, {"asked", "told", "lagging"}),
    KEY(rdma, FORM_INT, SIM_RDMA_BROKEN, {"works", "absent", "broken"}),
    SIZE_KEY(capacity),
    SIZE_KEY(held),
    SIZE_KEY(address_space),
    SIZE_KEY(lag),
    SIZE_KEY(mapping_bytes),
    BOOL_KEY(vmm),
    BOOL_KEY(peers),
    BOOL_KEY(strict_pitch),
    BOOL_KEY(oversubscribe),
    BOOL_KEY(real_memory),
    BOOL_KEY(free_synchronizes),
    BOOL_KEY(aligned_reservations),
    BOOL_KEY(mapping_waits),
    BOOL_KEY(grant_needs_idle),
    BOOL_KEY(unchecked),
    BOOL_KEY(abort_on_violation),
    BOOL_KEY(print_violations),
};

static bool spells(const char *text, size_t length, const char *word) {
  return word && strlen(word) == length && strncmp(text, word, length) == 0;
}

static bool read_value(const struct key *key, const char *text, size_t length, size_t *out) {
  static const char units[] = "KMGT";
  for (*out = 0; *out < COUNT_OF(key->words); ++*out) {
    if (spells(text, length, key->words[*out])) return true;
  }
  const size_t digits = strspn(text, "0123456789");
  if (digits == 0 || digits > 19 || length > digits + 1) return false;
  const char *unit = length > digits ? strchr(units, text[digits]) : NULL;
  if (length > digits && !unit) return false;
  const size_t scale = unit ? (size_t)1 << 10 * (unit - units + 1) : 1;
  return !__builtin_mul_overflow(strtoull(text, NULL, 10), scale, out) && *out <= key->most;
}

static bool apply(sim_config *config, const char *item, size_t length) {
  const size_t name_length = strcspn(item, ":,");
  if (name_length == length) return false;
  for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++) {
    if (!spells(item, name_length, key->name)) continue;
    size_t value;
    if (!read_value(key, item + name_length + 1, length - name_length - 1, &value)) return false;
    void *member = (char *)config + key->offset;
    switch (key->form) {
      case FORM_INT: *(int *)member = (int)value; break;
      case FORM_SIZE: *(size_t *)member = value; break;
      case FORM_BOOL: *(bool *)member = value; break;
    }
    return true;
  }
  return false;
}

bool sim_config_parse(sim_config *config, const char *text) {
  sim_config changed = *config;
  while (*text) {
    const size_t length = strcspn(text, ",");
    if (length && !apply(&changed, text, length)) return false;
    text += length + (text[length] == ',');
  }
  *config = changed;
  return true;
}
