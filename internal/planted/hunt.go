package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/fabric/fabric/internal/campaign"
	"github.com/fabric/fabric/internal/workload"
	"github.com/fabric/fabric/linearizability"
	"github.com/fabric/fabric/sim"
)

// A catch is a seed on which the campaign found a violation.
type catch struct {
	Seed          uint64
	Check, Report string
}

func runSeed(seed uint64) error {
	_, err := campaign.FromSeed(seed).Run(campaign.Options{HTML: os.DevNull})
	return err
}

// hunt runs the campaign on whatever library this program was built with.
func hunt(opts options) ([]catch, error) {
	var catches []catch
	for seed := opts.first; seed-opts.first < opts.seeds && len(catches) < opts.catches; seed++ {
		if err := runSeed(seed); err != nil {
			check, ok := checkOf(err)
			if !ok {
				return nil, fmt.Errorf("seed %d failed, but with no violation: %w", seed, err)
			}
			catches = append(catches, catch{seed, check, err.Error()})
		}
	}
	return catches, nil
}

// checkOf names the check that err comes from.
func checkOf(err error) (name string, ok bool) {
	var promise workload.Promise
	if errors.As(err, &promise) {
		// A search of a history that gives up is a failure to check.
		return string(promise), promise != workload.Linearizable || strings.Contains(err.Error(), linearizability.ErrViolation.Error())
	}
	for _, found := range []error{sim.ErrHang, sim.ErrPanic, sim.ErrLeak, sim.ErrMisuse, sim.ErrSpin} {
		if errors.Is(err, found) {
			return "sim: " + found.Error(), true
		}
	}
	return "", false
}
