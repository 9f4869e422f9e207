/* Makes DLPack capsules for weir.Buffer. A consumer may call the deleter on any thread, while an
 * exception is in flight, or after Python has ended, and a ctypes callback survives none of that.
 * It uses Python's stable ABI alone, so one build serves every version. */
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

typedef struct PyObject PyObject;
void Py_IncRef(PyObject *object);
void Py_DecRef(PyObject *object);
int Py_IsInitialized(void);
int PyGILState_Ensure(void);
void PyGILState_Release(int state);
PyObject *PyErr_NoMemory(void);
PyObject *PyCapsule_New(void *pointer, const char *name, void (*destructor)(PyObject *));
int PyCapsule_IsValid(PyObject *capsule, const char *name);
void *PyCapsule_GetPointer(PyObject *capsule, const char *name);

/* The layouts of DLPack's DLTensor, DLManagedTensor and DLManagedTensorVersioned. */
typedef struct {
  void *data;
  int32_t device_type, device_index;
  int32_t rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} dl_tensor;

typedef struct {
  dl_tensor tensor;
  PyObject *owner;
  void (*deleter)(void *self);
} dl_legacy;

typedef struct {
  uint32_t major, minor;
  PyObject *owner;
  void (*deleter)(void *self);
  uint64_t flags;
  dl_tensor tensor;
} dl_versioned;

typedef struct {
  union { /* first, so that a deleter's argument is the whole record */
    dl_legacy legacy;
    dl_versioned versioned;
  } managed;
  PyObject *owner;
} exported;

/* A consumer renames the capsule when it takes over the duty to call the deleter. */
static const char *capsule_name(bool versioned) {
  return versioned ? "dltensor_versioned" : "dltensor";
}

static void delete_exported(void *self) {
  exported *record = self;
  if (Py_IsInitialized()) {
    int state = PyGILState_Ensure();
    Py_DecRef(record->owner);
    PyGILState_Release(state);
  }
  free(record);
}

static void delete_if_unconsumed(PyObject *capsule) {
  const char *name = capsule_name(PyCapsule_IsValid(capsule, capsule_name(true)));
  if (PyCapsule_IsValid(capsule, name)) delete_exported(PyCapsule_GetPointer(capsule, name));
}

/* `owner` must keep alive all that `tensor` points to. Call it with Python's lock held. */
PyObject *dlpack_capsule(PyObject *owner, const dl_tensor *tensor, bool versioned);

PyObject *dlpack_capsule(PyObject *owner, const dl_tensor *tensor, bool versioned) {
  exported *record = malloc(sizeof *record);
  if (!record) return PyErr_NoMemory();
  record->owner = owner;
  if (versioned) {
    record->managed.versioned = (dl_versioned){1, 0, owner, delete_exported, 0, *tensor};
  } else {
    record->managed.legacy = (dl_legacy){*tensor, owner, delete_exported};
  }
  PyObject *capsule = PyCapsule_New(record, capsule_name(versioned), delete_if_unconsumed);
  if (capsule) {
    Py_IncRef(owner);
  } else {
    free(record);
  }
  return capsule;
}
