// Alltoall is one rank of a job in which every rank sends a different block to each of the
// others, and to itself, round after round. There is no set-up: the ranks start in any
// order, and their endpoints connect on first use.
//
//	alltoall -rank 0 127.0.0.1:7471 127.0.0.1:7472 &
//	alltoall -rank 1 127.0.0.1:7471 127.0.0.1:7472
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/fabric/fabric"
)

func main() {
	var job Job
	flag.IntVar(&job.Rank, "rank", 0, "which of the addresses is this program's, from 0")
	flag.IntVar(&job.Rounds, "rounds", 10, "how many exchanges to make")
	flag.IntVar(&job.Size, "size", 4096, "the `bytes` in a block")
	timeout := flag.Duration("timeout", time.Minute, "how long to wait for a rank that is absent or silent")
	flag.Parse()
	log.SetFlags(0)
	if err := run(context.Background(), job, flag.Args(), *timeout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, job Job, addrs []string, timeout time.Duration) error {
	if job.Rank < 0 || job.Rank >= len(addrs) || job.Rounds < 0 || job.Size < 0 {
		return errors.New("usage: alltoall -rank n [-rounds n] [-size bytes] [-timeout duration] addresses")
	}
	f, err := fabric.Open(fabric.Config{PeerTimeout: timeout})
	if err != nil {
		return err
	}
	defer f.Close()
	job.Ranks = make([]fabric.Addr, len(addrs))
	for i, addr := range addrs {
		if job.Ranks[i], err = f.Resolve(ctx, addr); err != nil {
			return err
		}
	}
	ep, err := f.Endpoint(ctx, addrs[job.Rank], fabric.EndpointOptions{WaitForListener: true})
	if err != nil {
		return err
	}
	checked, err := job.Run(ctx, f, ep)
	if err != nil {
		return err
	}
	fmt.Printf("rank %d of %d: received and checked %d bytes\n", job.Rank, len(addrs), checked)
	return nil
}
