package choose

import (
	"encoding/json"
	"math"
	"os"
	"testing"
	"time"
)

type group struct {
	Name     string
	Decision Decision
	Cases    []struct {
		Context       Context
		TsMs          int64 `json:"ts_ms"`
		Eligible      []string
		Shares        Shares
		HoldoutShares Shares `json:"holdout_shares"`
		Users         map[string][3]any
	}
}

func same(found, wanted Shares) bool {
	for arm, share := range wanted {
		if own, ok := found[arm]; !ok || !(math.Abs(own-share) < 1e-9) {
			return false
		}
	}
	return len(found) == len(wanted)
}

func TestConformance(t *testing.T) {
	var groups []group
	text, err := os.ReadFile("../../../schemas/conformance.json")
	if err != nil || json.Unmarshal(text, &groups) != nil || len(groups) == 0 {
		t.Fatal("cannot read the vectors", err)
	}
	for _, group := range groups {
		for number, c := range group.Cases {
			learned, holdout := group.Decision.Shares(c.Context, c.Eligible, time.UnixMilli(c.TsMs))
			if !same(learned, c.Shares) || !same(holdout, c.HoldoutShares) {
				t.Errorf("%s, case %d: got %v and %v, want %v and %v", group.Name, number, learned, holdout, c.Shares, c.HoldoutShares)
			}
			for user, want := range c.Users {
				arm, propensity, heldOut := group.Decision.ForUser(user, learned, holdout)
				if arm != want[0] || !(math.Abs(propensity-want[1].(float64)) < 1e-9) || heldOut != want[2] {
					t.Errorf("%s, case %d, user %s: got %s at %v, want %v", group.Name, number, user, arm, propensity, want)
				}
			}
		}
	}
}
