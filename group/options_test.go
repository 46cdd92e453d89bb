package group

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/fabric/fabric"
)

// variables reads settings that have semicolons between them.
func variables(settings string) environment {
	values := map[string]string{}
	for setting := range strings.SplitSeq(settings, ";") {
		name, value, _ := strings.Cut(setting, "=")
		values[name] = value
	}
	return func(name string) string { return values[name] }
}

func (p placement) String() string {
	where := p.meeting()
	switch {
	case p.pmiFD > 0:
		where = fmt.Sprint("descriptor ", p.pmiFD)
	case p.pmiID != "":
		where = p.pmiPort + " as " + p.pmiID
	}
	return fmt.Sprintf("%d of %d meets at %s and listens on %s", p.rank, p.size, where, p.local("0"))
}

func TestPlacement(t *testing.T) {
	const srun = "SLURM_PROCID=2;SLURM_NTASKS=4;"
	for _, c := range []struct {
		opts      Options
		env, want string
	}{
		{env: "PMI_RANK=1;PMI_SIZE=4;PMI_FD=6;MPI_LOCALNRANKS=2", want: "1 of 4 meets at descriptor 6 and listens on :0"},
		{env: "PMI_RANK=1;PMI_SIZE=4;PMI_FD=6;MPI_LOCALNRANKS=4", want: "1 of 4 meets at descriptor 6 and listens on 127.0.0.1:0"},
		{env: "PMI_RANK=1;PMI_SIZE=4;PMI_FD=6;MPI_LOCALNRANKS=4;FABRIC_ADVERTISE=eth1", want: "1 of 4 meets at descriptor 6 and listens on :0"},
		{env: "PMI_RANK=1;PMI_SIZE=4;PMI_FD=6;FABRIC_MEET=RDMA://a:1/", want: "1 of 4 meets at rdma://a:1 and listens on rdma://:0"},
		{env: srun + "WORLD_SIZE=4;FABRIC_MEET=a:1", want: "2 of 4 meets at a:1 and listens on :0"},
		{env: srun + "RANK=0;FABRIC_MEET=a:1", want: "2 of 4 meets at a:1 and listens on :0"},
		{env: "PMI_PORT=a:1;PMI_ID=3", want: "0 of 0 meets at a:1 as 3 and listens on :0"},
		{env: srun + "PMI_RANK=2;PMI_SIZE=4;PMI_FD=9;MASTER_ADDR=a", want: "2 of 4 meets at descriptor 9 and listens on :0"},
		{env: srun + "PMI_RANK=2;PMI_SIZE=4;PMI_FD=9;SLURM_STEP_NUM_NODES=1", want: "2 of 4 meets at descriptor 9 and listens on 127.0.0.1:0"},
		{env: srun + "FABRIC_MEET= node0:7470\r\n", want: "2 of 4 meets at node0:7470 and listens on :0"},
		{env: srun + "MASTER_ADDR=::1;MASTER_PORT=29500", want: "2 of 4 meets at [::1]:29500 and listens on [::1]:0"},
		{env: srun + "OMPI_COMM_WORLD_RANK=7;OMPI_COMM_WORLD_SIZE=8;FABRIC_MEET=a:1", want: "7 of 8 meets at a:1 and listens on :0"},
		{env: srun + "PMI_RANK=2;PMI_SIZE=4;PMI_FD=9;TORCHELASTIC_RUN_ID=none;RANK=17;WORLD_SIZE=32;MASTER_ADDR=a;MASTER_PORT=29500;TORCHELASTIC_USE_AGENT_STORE=True",
			want: "17 of 32 meets at a:29501 and listens on :0"},
		{env: "RANK=1;WORLD_SIZE=2;MASTER_ADDR=localhost;MASTER_PORT=29500;TORCHELASTIC_USE_AGENT_STORE=False", want: "1 of 2 meets at localhost:29500 and listens on localhost:0"},
		{env: "JOB_COMPLETION_INDEX=3;FABRIC_SIZE= 4 ;FABRIC_RANK=;FABRIC_MEET=job-0.job:7470", want: "3 of 4 meets at job-0.job:7470 and listens on :0"},
		{env: srun + "FABRIC_RANK=0;FABRIC_SIZE=1", want: "0 of 1 meets at : and listens on 127.0.0.1:0"},
		{Options{Rank: 1, Size: 3, Meet: "a:1"}, srun + "FABRIC_MEET=b:2;PMI_FD=9", "1 of 3 meets at a:1 and listens on :0"},
	} {
		if p, err := c.opts.place(variables(c.env)); err != nil || p.String() != c.want {
			t.Errorf("%q: got %v and %v, want %s", c.env, p, err, c.want)
		}
	}
}

func TestBadPlacementNamesItsCause(t *testing.T) {
	for _, c := range []struct {
		opts      Options
		env, want string
	}{
		{want: "no launcher has given this process a rank"},
		{env: "JOB_COMPLETION_INDEX=3", want: "FABRIC_SIZE is not set"},
		{env: "FABRIC_RANK=$(RANK);FABRIC_SIZE=2", want: `FABRIC_RANK is "$(RANK)", which is not a whole number`},
		{env: "RANK=2;WORLD_SIZE=2", want: "RANK is 2, outside 0 to 1, since WORLD_SIZE is 2"},
		{env: "FABRIC_RANK=0;FABRIC_SIZE=0", want: "FABRIC_SIZE is 0, outside 1 to 32768"},
		{env: "SLURM_PROCID=0;SLURM_NTASKS=2", want: "the 2 ranks have nowhere to meet; set FABRIC_MEET"},
		{env: "RANK=0;WORLD_SIZE=2;MASTER_ADDR=a", want: "MASTER_PORT is not set"},
		{env: "PMI_RANK=0;PMI_SIZE=2;PMI_FD=-1", want: "PMI_FD is -1"},
		{opts: Options{Rank: 1}, want: "Options.Size is not"},
		{opts: Options{Size: MaxSize + 1}, want: "Options.Size is 32769"},
		{opts: Options{Size: 2, Meet: "node0"}, want: `the meeting address is "node0"`},
		{opts: Options{Size: 2, Meet: ":7470"}, want: `the meeting address is ":7470"`},
		{opts: Options{Size: 2, Meet: "node0:0"}, want: `the meeting address is "node0:0"`},
		{opts: Options{Size: 2, Advertise: "eth0:7"}, want: "has a port"},
	} {
		if _, err := c.opts.place(variables(c.env)); !errors.Is(err, fabric.ErrInvalid) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v and %q: got %v, want %s", c.opts, c.env, err, c.want)
		}
	}
}
