{
  global: cu[A-Z]*; sim_*;
  local: *;
};
