package group_test

import (
	"context"
	"fmt"
	"log"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/group"
)

func average(ctx context.Context, f *fabric.Fabric, gradient []float32) error {
	g, err := group.Join(ctx, f, group.Options{})
	if err != nil {
		return err
	}
	defer g.Close()

	if err := group.AllReduce(ctx, g, group.Sum, gradient); err != nil {
		return err // such as "group: rank 3 died or cannot be reached: ..."
	}
	for i := range gradient {
		gradient[i] /= float32(g.Size())
	}
	return nil
}

// This is one rank of a job. Start it with, for instance, "mpiexec -n 8".
func Example() {
	f, err := fabric.Open(fabric.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer f.Close()
	gradient := []float32{1, 2, 3}
	err = average(context.Background(), f, gradient)
	fmt.Println(gradient, err)
}
