// Blockcache is a cache of blocks whose server moves the data. A call lends the client's
// buffer, and the server reads or writes that memory. A client that times out has its
// buffer back, so nothing late can touch it.
//
//	blockcache -bind 127.0.0.1:7471 serve &
//	echo hello | blockcache put 127.0.0.1:7471 42
//	blockcache get 127.0.0.1:7471 42
//
// Put reads one block from its input, and pads a short one with zeros.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/rpc"
)

func main() {
	bind := flag.String("bind", "127.0.0.1:0", "the `address` to serve on")
	flag.Parse()
	log.SetFlags(0)
	if err := run(context.Background(), *bind, flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, bind string, args []string) error {
	f, err := fabric.Open(fabric.Config{})
	if err != nil {
		return err
	}
	defer f.Close()
	switch {
	case len(args) == 1 && args[0] == "serve":
		listener, err := f.Listen(ctx, bind, fabric.ListenOptions{})
		if err != nil {
			return err
		}
		fmt.Println("serving on", listener.Addr())
		return Serve(ctx, f, listener)
	case len(args) == 3 && (args[0] == "get" || args[0] == "put"):
		block, err := strconv.ParseUint(args[2], 10, 64)
		if err != nil {
			return err
		}
		client := Client{rpc.NewClient(f, args[1], rpc.ClientOptions{})}
		defer client.Close()
		return copyBlock(ctx, client, args[0], block)
	}
	return errors.New("usage: blockcache [-bind address] serve | get server block | put server block")
}

func copyBlock(ctx context.Context, c Client, command string, block uint64) error {
	var buf [BlockSize]byte
	call := c.Get
	if command == "put" {
		input, err := io.ReadAll(io.LimitReader(os.Stdin, BlockSize))
		if err != nil {
			return err
		}
		copy(buf[:], input)
		call = c.Put
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	err := call(ctx, block, &buf)
	if err == nil && command == "get" {
		_, err = os.Stdout.Write(buf[:])
	}
	return err
}
