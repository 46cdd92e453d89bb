package main

import (
	"errors"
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
	set.Func("device-port", "the `number` of the RDMA device's port", func(text string) error {
		n, err := strconv.ParseUint(text, 10, 8)
		if err != nil || n == 0 {
			return errors.New("want a number from 1 to 255")
		}
		r.Port = int(n)
		return nil
	})
	set.Func("gid", "the `index` in that port's table of GIDs", func(text string) error {
		n, err := strconv.ParseUint(text, 10, 8)
		if err != nil {
			return errors.New("want a number from 0 to 255")
		}
		r.GID = new(int(n))
		return nil
	})
	set.BoolVar(&r.AllDevices, "all-devices", false, "spread connections over every RDMA device, whatever their addresses")
	set.BoolVar(&r.RelaxedOrdering, "relaxed-ordering", false, "let peers' RDMA writes overtake each other on PCIe")
	r.registerClass(cmd)
}

// registerClass adds the flags that say how the network treats packets.
func (r *rdmaFlags) registerClass(cmd *cobra.Command) {
	number := func(name, usage string, most uint64, store func(int)) {
		cmd.Flags().Func(name, usage+" (default the system's)", func(text string) error {
			digits, base := strings.ToLower(strings.TrimSpace(text)), 10
			if strings.HasPrefix(digits, "0x") {
				digits, base = digits[2:], 16
			}
			n, err := strconv.ParseUint(digits, base, 64)
			if err != nil || n > most {
				return fmt.Errorf("want a number from 0 to %d, or in hexadecimal up to %#x", most, most)
			}
			store(int(n))
			return nil
		})
	}
	number("traffic-class", "RoCE's traffic `class`, which is the DSCP times 4", math.MaxUint8, func(n int) { r.TrafficClass = &n })
	number("service-level", "the RDMA service `level`", maxServiceLevel, func(n int) { r.ServiceLevel = &n })
	number("pkey", "InfiniBand's partition `key`, such as 0x8001", math.MaxUint16, func(n int) { r.PartitionKey = n })
}

const maxServiceLevel = 15

func (r *rdmaFlags) given() bool { return r.RDMAConfig != fabric.RDMAConfig{} }

// warnIfIgnored warns if the flags were given, but addr has a scheme that makes them have no
// effect.
func (r *rdmaFlags) warnIfIgnored(addr string) {
	scheme := service.Scheme(addr)
	switch chooses := r.Device != "" || r.Port != 0 || r.GID != nil || r.AllDevices || r.PartitionKey != 0; {
	case scheme == "rdma://" && chooses:
		_, _ = fmt.Fprintln(log.Writer(), "fabric: --device, --device-port, --gid, --all-devices and --pkey are ignored with rdma://")
	case scheme != "rdma://" && scheme != "" && r.given():
		_, _ = fmt.Fprintf(log.Writer(), "fabric: the flags for RDMA are ignored with %s\n", scheme)
	}
}
