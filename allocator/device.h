/* The lives of devices. */
#ifndef ALLOCATOR_DEVICE_H
#define ALLOCATOR_DEVICE_H

#include "allocator/state.h"

/* With the allocator's mutex and the device's lock held, or before anyone else knows the device. */
void device_apply_options(weir_device *device, const weir_options *options, bool with_limit);

/* Ends every device and back end of an allocator that no other thread is using. */
void devices_destroy(weir_allocator *allocator);

#endif
