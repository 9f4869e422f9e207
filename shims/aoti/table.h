/* The table behind the handles: fixed-size records that are never given back to the system.
 *
 * A handle is a record's index and a count of the record's uses, so a deleted or made-up one is
 * told from a live one without following it. Each thread keeps some spare records, and takes no
 * lock while they last.
 */
#ifndef WEIR_SHIMS_AOTI_TABLE_H
#define WEIR_SHIMS_AOTI_TABLE_H

#include "weir/aoti.h"

enum { TABLE_RECORD_SIZE = 184 };

/* An uninitialised record that has no handle, or null and a message. */
void *table_take(void);
void table_give(void *record);

/* Gives a record a handle, from which any thread can find it. */
weir_aoti_tensor table_publish(void *record);

/* Null unless the handle is live. */
void *table_find(weir_aoti_tensor handle);

/* The same, and ends the handle. Of threads that race to do so, one gets the record. */
void *table_withdraw(weir_aoti_tensor handle);

/* Calls `visit` for each live handle, which stays live meanwhile. It must be brief, and must not
 * use the table. */
typedef void table_visitor(void *context, weir_aoti_tensor handle, const void *record);
void table_visit(table_visitor *visit, void *context);

/* Keep visitors away while a published record changes. */
void table_lock(void);
void table_unlock(void);

#endif
