package etcd

import "syscall"

// readAhead has the database read in one go, and not with a fault for each page.
const readAhead = syscall.MAP_POPULATE
