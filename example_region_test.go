//go:build linux

package fabric_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/fabric/fabric"
)

// A server exposes memory and sends its key. The client then reads that memory with no
// further help.
func ExampleRegion() {
	ctx := context.Background()
	f, client, server := loopback(ctx)
	defer f.Close()

	region, err := f.Register([]byte("the quick brown fox"), fabric.RegionOptions{Access: fabric.RemoteRead})
	if err != nil {
		log.Panic(err)
	}
	defer region.Close()
	stored, err := region.Key().MarshalBinary()
	if err != nil {
		log.Panic(err)
	}
	if err := server.Send(ctx, stored); err != nil {
		log.Panic(err)
	}

	var key fabric.Key
	msg := make([]byte, fabric.KeySize)
	if _, err := client.Recv(ctx, msg); err != nil {
		log.Panic(err)
	}
	if err := key.UnmarshalBinary(msg); err != nil {
		log.Panic(err)
	}
	word := make([]byte, 5)
	if err := client.Read(ctx, key, 4, word); err != nil {
		log.Panic(err)
	}
	fmt.Printf("%s\n", word)
	fmt.Println("writing is denied:", errors.Is(client.Write(ctx, key, 0, word), fabric.ErrAccess))
	// Output:
	// quick
	// writing is denied: true
}

// A client lends a server one slot for a reply. Once it has revoked the grant, the slot is
// its own again, however late the server is.
func ExampleRegion_Grant() {
	ctx := context.Background()
	f, client, server := loopback(ctx)
	defer f.Close()

	slots := []byte("................")
	region, err := f.Register(slots, fabric.RegionOptions{})
	if err != nil {
		log.Panic(err)
	}
	defer region.Close()
	grant, err := region.Grant(client, slots[8:], fabric.RemoteWrite)
	if err != nil {
		log.Panic(err)
	}

	if err := server.Write(ctx, grant, 0, []byte("in time")); err != nil {
		log.Panic(err)
	}
	if err := region.Revoke(ctx, grant); err != nil {
		log.Panic(err)
	}
	err = server.Write(ctx, grant, 0, []byte("too late"))
	fmt.Printf("%s\n", slots)
	fmt.Println("the late write is refused:", errors.Is(err, fabric.ErrBadKey))
	// Output:
	// ........in time.
	// the late write is refused: true
}

// A target waits until all the parts of a result have been written.
func ExampleRegion_WaitWrites() {
	ctx := context.Background()
	f, client, _ := loopback(ctx)
	defer f.Close()

	result := make([]byte, 9)
	region, err := f.Register(result, fabric.RegionOptions{Access: fabric.RemoteWrite})
	if err != nil {
		log.Panic(err)
	}
	defer region.Close()

	var writers sync.WaitGroup
	defer writers.Wait()
	for i, part := range []string{"abc", "def", "ghi"} {
		writers.Go(func() {
			if err := client.Write(ctx, region.Key(), uint64(3*i), []byte(part)); err != nil {
				log.Panic(err)
			}
		})
	}
	if err := region.WaitWrites(ctx, 3); err != nil {
		log.Panic(err)
	}
	fmt.Printf("%s\n", result)
	// Output: abcdefghi
}
