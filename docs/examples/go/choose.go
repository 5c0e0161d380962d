package choose

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"reflect"
	"sort"
	"time"
)

type Shares = map[string]float64

// Shares gives the learned and the holdout shares. A nil context or eligible list means none given.
func (d *Decision) Shares(context Context, eligible []string, now time.Time) (learned, holdout Shares) {
	if d.Status == "paused" || d.Status == "scheduled" {
		return Shares{}, Shares{}
	}
	known, unseen, whole := d.candidates(eligible)
	floors, caps, trial := 0.0, 0.0, 0.0
	for _, arm := range known {
		floors, caps = floors+d.Arms[arm].Floor, caps+d.Arms[arm].Cap
	}
	if len(unseen) > 0 {
		fair := float64(len(unseen)) / float64(len(known)+len(unseen))
		trial = math.Max(math.Min(fair, 1-floors), math.Max(1-caps, 0))
	}

	timed, usesTime := d.withTime(context, now)
	row, effects := d.row(timed), d.effects(context)
	ready, isReady := d.Allocation, len(d.Features)+len(d.Effects) == 0 || context == nil && !usesTime
	for _, segment := range d.Segments {
		if !isReady && effects == nil && reflect.DeepEqual(d.row(segment.Context), row) {
			ready, isReady = segment.Allocation, true
		}
	}
	learned, holdout = ready, Shares{}
	if !isReady || !whole {
		learned = d.bounded(known, 1-trial, func(arms []string) Shares { return d.wins(arms, row, effects, ready) })
	}
	if d.HoldoutShare > 0 {
		holdout = d.bounded(known, 1-trial, func(arms []string) Shares { return weigh(arms, func(string) float64 { return 1 }) })
	}
	for _, arm := range unseen {
		learned[arm] = trial / float64(len(unseen))
		if d.HoldoutShare > 0 {
			holdout[arm] = learned[arm]
		}
	}
	return
}

// ForUser picks by a stable hash. Without a user, draw the holdout and the arm at random instead.
func (d *Decision) ForUser(user string, learned, holdout Shares) (arm string, propensity float64, heldOut bool) {
	digest := sha256.Sum256([]byte(d.CampaignID + "\x00" + user + "\x000"))
	seed, shares := binary.BigEndian.Uint64(digest[:]), learned
	if heldOut = float64(binary.BigEndian.Uint64(digest[8:])>>11)/(1<<53) < d.HoldoutShare; heldOut {
		shares = holdout
	}
	best := math.Inf(-1)
	for name, share := range shares {
		key := sha256.Sum256([]byte(name))
		uniform := (float64(seed*(binary.BigEndian.Uint64(key[:])|1)) + 1) / (1 << 64)
		if score := math.Log(uniform) / share; share > 0 && score > best {
			arm, best = name, score
		}
	}
	return arm, (1-d.HoldoutShare)*learned[arm] + d.HoldoutShare*holdout[arm], heldOut
}

func (d *Decision) candidates(eligible []string) (known, unseen []string, whole bool) {
	allowed, whole := map[string]bool{}, true
	for _, name := range eligible {
		if arm, listed := d.Arms[name]; !allowed[name] && (!listed || arm.State == "idle") {
			unseen, whole = append(unseen, name), false
		}
		allowed[name] = true
	}
	for name, arm := range d.Arms {
		if served := arm.State == "active" || arm.State == "pinned"; served && (eligible == nil || allowed[name]) {
			known = append(known, name)
		} else if served {
			whole = false
		}
	}
	sort.Strings(known)
	return
}

func (d *Decision) bounded(arms []string, total float64, wins func([]string) Shares) Shares {
	shares := Shares{}
	for open := arms; len(open) > 0; {
		spare, won, still := total, wins(open), []string{}
		for _, arm := range open {
			spare -= d.Arms[arm].Floor
		}
		for _, arm := range open {
			if shares[arm] = d.Arms[arm].Floor + math.Max(spare, 0)*won[arm]; shares[arm] > d.Arms[arm].Cap {
				shares[arm], total = d.Arms[arm].Cap, total-d.Arms[arm].Cap
			} else {
				still = append(still, arm)
			}
		}
		if len(still) == len(open) {
			return shares
		}
		open = still
	}
	for _, arm := range arms {
		shares[arm] += total / float64(len(arms))
	}
	return shares
}

func (d *Decision) wins(arms []string, row map[int]float64, effects, ready Shares) Shares {
	if d.Draws == nil {
		return d.winsWithoutDraws(arms, ready)
	}
	won := Shares{}
	for draw := 0; draw < d.Draws.Count; draw++ {
		winner, best := "", math.Inf(-1)
		for _, arm := range arms {
			position, score := sort.SearchStrings(d.Draws.Arms, arm), effects[arm]
			for column, value := range row {
				index := (column*d.Draws.Count+draw)*len(d.Draws.Arms) + position
				score += value * float64(int16(binary.LittleEndian.Uint16(d.Draws.Values[2*index:])))
			}
			if score > best {
				winner, best = arm, score
			}
		}
		won[winner] += 1 / float64(d.Draws.Count)
	}
	return won
}

func (d *Decision) winsWithoutDraws(arms []string, ready Shares) Shares {
	above := func(arm string) float64 { return math.Max(ready[arm]-d.Arms[arm].Floor, 0) }
	merit := func(arm string) float64 { return d.Arms[arm].CTR*d.Arms[arm].Value + d.Arms[arm].Merit }
	total, most := 0.0, 0.0
	for _, arm := range arms {
		total, most = total+above(arm), math.Max(most, merit(arm))
	}
	if total >= 0.1 {
		return weigh(arms, above)
	}
	return weigh(arms, func(arm string) float64 {
		if merit(arm) == most {
			return 1
		}
		return 0
	})
}

func weigh(arms []string, weight func(string) float64) Shares {
	total, shares := 0.0, Shares{}
	for _, arm := range arms {
		total += weight(arm)
	}
	for _, arm := range arms {
		shares[arm] = weight(arm) / total
	}
	return shares
}
