/* Makes DLPack capsules for weir.Buffer. A consumer may call the deleter on any thread, while an
 * exception is in flight, or after Python has ended, and a ctypes callback survives none of that.
 * It uses Python's stable ABI alone, so one build serves every version. */
#define Py_LIMITED_API 0x030A0000
#include <Python.h>
#include <dlpack/dlpack.h>
#include <stdbool.h>

/* A consumer renames the capsule when it takes over the duty to call the deleter. */
static const char *capsule_name(bool versioned) {
  return versioned ? "dltensor_versioned" : "dltensor";
}

static void release(void *managed, PyObject *owner) {
  if (Py_IsInitialized()) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DecRef(owner);
    PyGILState_Release(state);
  }
  free(managed);
}

static void delete_legacy(DLManagedTensor *self) { release(self, self->manager_ctx); }
static void delete_versioned(DLManagedTensorVersioned *self) { release(self, self->manager_ctx); }

static void delete_if_unconsumed(PyObject *capsule) {
  const char *versioned = capsule_name(true), *legacy = capsule_name(false);
  if (PyCapsule_IsValid(capsule, versioned)) {
    delete_versioned(PyCapsule_GetPointer(capsule, versioned));
  } else if (PyCapsule_IsValid(capsule, legacy)) {
    delete_legacy(PyCapsule_GetPointer(capsule, legacy));
  }
}

/* `owner` must keep alive all that `tensor` points to. Call it with Python's lock held. */
PyObject *dlpack_capsule(PyObject *owner, const DLTensor *tensor, bool versioned);

PyObject *dlpack_capsule(PyObject *owner, const DLTensor *tensor, bool versioned) {
  union {
    DLManagedTensor legacy;
    DLManagedTensorVersioned versioned;
  } *managed = malloc(sizeof *managed);
  if (!managed) return PyErr_NoMemory();
  if (versioned) {
    managed->versioned = (DLManagedTensorVersioned){{1, 0}, owner, delete_versioned, 0, *tensor};
  } else {
    managed->legacy = (DLManagedTensor){*tensor, owner, delete_legacy};
  }
  PyObject *capsule = PyCapsule_New(managed, capsule_name(versioned), delete_if_unconsumed);
  if (capsule) {
    Py_IncRef(owner);
  } else {
    free(managed);
  }
  return capsule;
}
