package main

import (
	"fmt"
	"log"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/cmd/fabric/internal/service"
)

// rdmaFlags choose the device, and how the network treats its packets.
type rdmaFlags struct{ fabric.RDMAConfig }

func (r *rdmaFlags) register(cmd *cobra.Command) {
	set := cmd.Flags()
	set.StringVar(&r.Device, "device", "", "the `name` of the RDMA device (default the one that has the local address)")
	set.Func("device-port", "the `number` of the RDMA device's port", number(1, math.MaxUint8, func(n int) { r.Port = n }))
	set.Func("gid", "the `index` in that port's table of GIDs", number(0, math.MaxUint8, func(n int) { r.GID = &n }))
	set.BoolVar(&r.AllDevices, "all-devices", false, "spread connections over every RDMA device, whatever their addresses")
	set.BoolVar(&r.RelaxedOrdering, "relaxed-ordering", false, "let peers' RDMA writes overtake each other on PCIe")
	r.registerClass(cmd)
}

// registerClass adds the flags that say how the network treats packets.
func (r *rdmaFlags) registerClass(cmd *cobra.Command) {
	const fallback = " (default the system's)"
	set := cmd.Flags()
	set.Func("traffic-class", "RoCE's traffic `class`, which is the DSCP times 4"+fallback, number(0, math.MaxUint8, func(n int) { r.TrafficClass = &n }))
	set.Func("service-level", "the RDMA service `level`"+fallback, number(0, maxServiceLevel, func(n int) { r.ServiceLevel = &n }))
	set.Func("pkey", "InfiniBand's partition `key`, such as 0x8001"+fallback, number(0, math.MaxUint16, func(n int) { r.PartitionKey = n }))
}

// number returns the parser of a flag that takes a decimal or a hexadecimal number. A leading zero does not make it octal.
func number(least, most uint64, store func(int)) func(string) error {
	return func(text string) error {
		digits, base := strings.ToLower(strings.TrimSpace(text)), 10
		if strings.HasPrefix(digits, "0x") {
			digits, base = digits[2:], 16
		}
		n, err := strconv.ParseUint(digits, base, 64)
		if err != nil || n < least || n > most {
			return fmt.Errorf("want a number from %d to %d, or in hexadecimal up to %#x", least, most, most)
		}
		store(int(n))
		return nil
	}
}

const maxServiceLevel = 15

func (r *rdmaFlags) given() bool { return r.RDMAConfig != fabric.RDMAConfig{} }

// warnIfIgnored warns if the flags were given, but addr has a scheme that makes them have no
// effect.
func (r *rdmaFlags) warnIfIgnored(addr string) {
	scheme := service.Scheme(addr)
	switch chooses := r.Device != "" || r.Port != 0 || r.GID != nil || r.AllDevices || r.PartitionKey != 0; {
	case scheme == service.RDMAScheme && chooses:
		_, _ = fmt.Fprintln(log.Writer(), "fabric: --device, --device-port, --gid, --all-devices and --pkey are ignored with rdma://")
	case scheme == service.TCPScheme && r.given():
		_, _ = fmt.Fprintf(log.Writer(), "fabric: the flags for RDMA are ignored with %s\n", scheme)
	}
}
