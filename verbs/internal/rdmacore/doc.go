// Package rdmacore is core.Device on libibverbs and librdmacm, of rdma-core 32 or
// later. It finds them at run time, so a build needs a C compiler and nothing else.
package rdmacore
