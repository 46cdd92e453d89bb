// Package core holds the value types that every layer shares, and the seams
// between the layers:
//
//	fabric -> loop -> proto.Engine -> IO
//	               -> Driver (package netio) -> Sys
//	               -> Runtime
//
// Production and the simulator differ only in their [Host], which is a Sys, a
// Runtime and, for RDMA, a Device.
package core
