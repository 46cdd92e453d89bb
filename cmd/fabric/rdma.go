package main

import (
	"errors"
	"fmt"
	"log"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/cmd/fabric/internal/service"
)

// rdmaFlags choose the device for a plain address.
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
}

func (r *rdmaFlags) given() bool { return r.RDMAConfig != fabric.RDMAConfig{} }

// warnIfIgnored warns if the flags were given, but addr has a scheme that makes them have no
// effect.
func (r *rdmaFlags) warnIfIgnored(addr string) {
	if scheme := service.Scheme(addr); r.given() && scheme != "" {
		_, _ = fmt.Fprintf(log.Writer(), "fabric: --device, --device-port and --gid are ignored with %s\n", scheme)
	}
}
