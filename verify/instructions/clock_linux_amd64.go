package main

import (
	"encoding/binary"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// slowNow is the time that slowClockGettime last told, in nanoseconds.
var slowNow int64

// clockAddresses returns where the runtime keeps its pointer to the vDSO's clock_gettime,
// and the address of slowClockGettime.
func clockAddresses() (pointer, slow uintptr)

// slowClockGettime takes the place of clock_gettime, and has C's calling convention.
// Each call moves the time on by 50 ns.
func slowClockGettime() //nolint:unused // the assembly takes its address

// slowClock gives the tracee's whole process a clock that moves only when it is read.
//
// A step takes as long as thousands of instructions. By the real clock, every timer and
// periodic poll would be due on every pass, and the runtime would preempt the thread.
func (t *tracee) slowClock() error {
	var now unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	if err != nil {
		return err
	}
	err = t.store(uintptr(unsafe.Pointer(&slowNow)), uint64(now.Nano()))
	if err != nil {
		return err
	}
	pointer, slow := clockAddresses()
	return t.store(pointer, uint64(slow))
}

func (t *tracee) store(addr uintptr, value uint64) error {
	_, err := unix.PtracePokeData(t.tid, addr, binary.NativeEndian.AppendUint64(nil, value))
	if err != nil {
		return fmt.Errorf("writing to the subject, which must not be position-independent: %w", err)
	}
	return nil
}
