package main

import (
	"fmt"
	"os"

	"github.com/fabric/fabric/verify/campaign"
	"github.com/fabric/fabric/verify/workload"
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
	switch cause := campaign.Cause(err).(type) { //nolint:errorlint // it is the sentinel itself
	case nil:
		return "", false
	case workload.Promise:
		return string(cause), true
	default:
		return "sim: " + cause.Error(), true
	}
}
