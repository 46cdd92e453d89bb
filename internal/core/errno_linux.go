package core

import "syscall"

// ENONET is how Linux reports ICMP's "host isolated".
const ENONET = Errno(syscall.ENONET)
