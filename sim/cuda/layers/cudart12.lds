libcudart.so.12 {
  global: cuda[A-Z]*; __cuda*;
  local: *;
};
