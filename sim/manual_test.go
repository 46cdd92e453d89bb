package sim_test

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

//nolint:errcheck // the dial fails if the listen does
func TestDialOutlastsAPartition(t *testing.T) {
	sim.Run(t, sim.Config{}, func(ctx context.Context, w *sim.World) {
		client, server := w.AddHost("client", sim.HostConfig{}), w.AddHost("server", sim.HostConfig{})
		server.Fabric().ListenStream(ctx, ":7471", fabric.ListenOptions{})
		time.AfterFunc(5*time.Second, w.Partition(client, server)) // heals it, in virtual time
		if _, err := client.Fabric().DialStream(ctx, "server:7471", fabric.DialOptions{}); err != nil {
			t.Fatal(err)
		}
	})
}

// Each sample in these pages is a piece of code that is compiled.
func TestManualQuotesRealCode(t *testing.T) {
	words := func(text []byte) string { return strings.Join(strings.Fields(string(text)), " ") }
	for page, sources := range map[string]string{"simulator.md": "*_test.go", "tutorial.md": "../examples/counter/*.go"} {
		var code string
		for _, file := range must(filepath.Glob(sources)) {
			code += words(must(os.ReadFile(file)))
		}
		samples := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllSubmatch(must(os.ReadFile("../docs/"+page)), -1)
		if len(samples) == 0 {
			t.Errorf("%s has no samples", page)
		}
		for _, sample := range samples {
			if !strings.Contains(code, words(sample[1])) {
				t.Errorf("%s has a sample that is not in %s:\n%s", page, sources, sample[1])
			}
		}
	}
}
