/* Singly linked lists. */
#ifndef ALLOCATOR_BASE_LIST_H
#define ALLOCATOR_BASE_LIST_H

/* Removes `member` from the list at `head`, which holds it. */
#define UNLINK(head, member, next)                      \
  do {                                                  \
    __typeof__(head) link_ = (head);                    \
    while (*link_ != (member)) link_ = &(*link_)->next; \
    *link_ = (member)->next;                            \
  } while (0)

#endif
