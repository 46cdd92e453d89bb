package check

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/cmd/fabric/internal/service"
	"github.com/fabric/fabric/cmd/fabric/internal/size"
)

// sizes lie on and around the powers of four, where the protocol's thresholds are.
var sizes = func() []int {
	var list []int
	for n := 1; n < MaxSize; n *= 4 {
		list = append(list, n-1, n, n+1)
	}
	return append(list, MaxSize)
}()

// reversedTags is how many tagged messages are received against their order.
const reversedTags = 32

func randomBytes(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

// A roundTrip takes out to the server, and brings it back into in.
type roundTrip func(out, in []byte) (int, error)

// verifyRegistered is verifySizes on memory that an RDMA device moves by itself.
func verifyRegistered(remote service.Remote, c *service.Client, what string, trip roundTrip) error {
	return service.WithBuffer(remote.Fabric, c.Conn, 2*MaxSize, func(buf []byte) error { return verifySizes(what, buf, trip) })
}

// verifySizes sends from one half of buf, and receives into the other.
func verifySizes(what string, buf []byte, trip roundTrip) error {
	for _, n := range sizes {
		out, in := buf[:n], buf[MaxSize:][:n]
		rand.Read(out)
		clear(in)
		got, err := trip(out, in)
		if err != nil {
			return err
		}
		if err := same(what, in[:got], out); err != nil {
			return err
		}
	}
	return nil
}

func allSizes() string { return fmt.Sprintf("%d sizes from 0 to %v", len(sizes), size.Bytes(MaxSize)) }

func messages(ctx context.Context, remote service.Remote) (string, error) {
	return allSizes() + ", echoed and verified", remote.Use(ctx, service.Echo, MaxSize, func(c *service.Client) error {
		return verifyRegistered(remote, c, "a message", func(out, in []byte) (int, error) {
			if err := c.Send(ctx, out); err != nil {
				return 0, err
			}
			return c.Recv(ctx, in)
		})
	})
}

func tags(ctx context.Context, remote service.Remote) (string, error) {
	proved := fmt.Sprintf("%s, and %d tags matched in reverse", allSizes(), reversedTags)
	return proved, remote.Use(ctx, service.TaggedEcho, MaxSize, func(c *service.Client) error {
		// This memory is not registered, so that on verbs the path that copies runs too.
		err := verifySizes("a tagged message", make([]byte, 2*MaxSize), func(out, in []byte) (int, error) {
			tag := ^uint64(len(out))
			if err := c.SendTagged(ctx, tag, out); err != nil {
				return 0, err
			}
			return c.RecvTagged(ctx, tag, in)
		})
		if err != nil {
			return err
		}
		return matchInReverse(ctx, c)
	})
}

func matchInReverse(ctx context.Context, c *service.Client) error {
	const length = 16
	sent := make([][]byte, reversedTags)
	for tag := range sent {
		sent[tag] = randomBytes(length)
		if err := c.SendTagged(ctx, uint64(tag), sent[tag]); err != nil {
			return err
		}
	}
	in := make([]byte, length)
	for tag, want := range slices.Backward(sent) {
		n, err := c.RecvTagged(ctx, uint64(tag), in)
		if err != nil {
			return err
		}
		if err := same(fmt.Sprint("the message with tag ", tag), in[:n], want); err != nil {
			return err
		}
	}
	return nil
}

func memory(ctx context.Context, remote service.Remote) (string, error) {
	proved := allSizes() + ", written and read back; a write past the end was refused"
	return proved, remote.Use(ctx, service.Memory, MaxSize, func(c *service.Client) error {
		switch err := c.Write(ctx, c.Key, MaxSize, []byte{0}); {
		case err == nil:
			return errors.New("a write past the end of the server's memory succeeded")
		case !errors.Is(err, fabric.ErrRange):
			return err
		}
		return verifyRegistered(remote, c, "written memory", func(out, in []byte) (int, error) {
			offset := uint64(MaxSize - len(out))
			if err := c.Write(ctx, c.Key, offset, out); err != nil {
				return 0, err
			}
			return len(in), c.Read(ctx, c.Key, offset, in)
		})
	})
}
