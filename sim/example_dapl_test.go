package sim_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// lend tells a C program on verbs where to read and write.
func lend(ctx context.Context, conn *fabric.Conn, region *fabric.Region, memory []byte) error {
	grant, err := region.Grant(conn, memory, fabric.RemoteRead|fabric.RemoteWrite)
	if err != nil {
		return err
	}
	address, key := grant.Raw() // a virtual address, and a key of 32 bits
	return conn.Send(ctx, binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, address), uint32(key)))
}

// playC does what a DAPL program would: it accepts, writes where it is told to, and disconnects.
func playC(ctx context.Context, f *fabric.Fabric) error {
	listener, err := f.Listen(ctx, "dapl://:45248", fabric.ListenOptions{})
	if err != nil {
		return err
	}
	request, err := listener.Next(ctx)
	if err != nil {
		return err
	}
	conn, err := request.Accept(ctx, fabric.AcceptOptions{})
	if err != nil {
		return err
	}
	var where [12]byte
	if _, err := conn.Recv(ctx, where[:]); err != nil {
		return err
	}
	key := fabric.RawKey(binary.BigEndian.Uint64(where[:]), uint64(binary.BigEndian.Uint32(where[8:])))
	if err := conn.Write(ctx, key, 0, []byte("hello")); err != nil {
		return err
	}
	return conn.Shutdown(ctx)
}

// A DAPL program writes into our memory. Both run on simulated hosts with RoCE devices.
func Example_dapl() {
	w, roce := sim.New(sim.Config{}), sim.HostConfig{NIC: sim.NICConfig{Kind: sim.RoCE}}
	err := w.Run(func(ctx context.Context) {
		w.Start("c", roce, playC)
		ours := w.Start("go", roce, func(ctx context.Context, f *fabric.Fabric) error {
			conn, err := f.Dial(ctx, "dapl://c:45248", fabric.DialOptions{WaitForListener: true})
			if err != nil {
				return err
			}
			memory := make([]byte, 5)
			region, err := f.Register(memory, fabric.RegionOptions{})
			if err != nil {
				return err
			}
			if err := lend(ctx, conn, region, memory); err != nil {
				return err
			}
			_, err = conn.Recv(ctx, nil)
			fmt.Println(string(memory), errors.Is(err, fabric.ErrShutdown))
			return conn.Close()
		})
		if err := ours.Wait(ctx); err != nil {
			w.Fail(err)
		}
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: hello true
}
