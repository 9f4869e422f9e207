/* Linked lists. */
#ifndef ALLOCATOR_BASE_LIST_H
#define ALLOCATOR_BASE_LIST_H

/* Removes `member` from the list at `head`, which holds it. */
#define UNLINK(head, member, next)                      \
  do {                                                  \
    __typeof__(head) link_ = (head);                    \
    while (*link_ != (member)) link_ = &(*link_)->next; \
    *link_ = (member)->next;                            \
  } while (0)

/* A member of these lists can leave in constant time: its `link` is what points to it. */

#define LIST_PUSH(head, member, next, link)                                 \
  do {                                                                      \
    if (((member)->next = *(head))) (member)->next->link = &(member)->next; \
    *((member)->link = (head)) = (member);                                  \
  } while (0)

#define LIST_REMOVE(member, next, link)                                            \
  do {                                                                             \
    if ((*(member)->link = (member)->next)) (member)->next->link = (member)->link; \
  } while (0)

#endif
