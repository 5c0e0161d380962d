// Package choose picks an arm from a smcbandit decision, as docs/serving.md describes.
package choose

import (
	"math"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata"
)

type Context = map[string]any

type Decision struct {
	CampaignID   string  `json:"campaign_id"`
	HoldoutShare float64 `json:"holdout_share"`
	Status       string
	Timezone     string
	Allocation   map[string]float64
	Arms         map[string]struct {
		State                  string
		Floor, Cap, CTR, Value float64
		Merit                  float64 // over HTTP, in place of CTR and Value
	}
	Segments []struct {
		Context    Context
		Allocation map[string]float64
	}
	Features []struct {
		Name, Kind    string
		Columns       []int
		Levels        []string
		Centre, Width float64
	}
	Draws *struct {
		Arms   []string
		Count  int
		Values []byte
	}
	Effects []struct {
		Name   string
		Levels []string
		Scale  float64
		Values []byte
	}
}

var days = []string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}

// withTime gives a copy of the context with the features of time filled in.
func (d *Decision) withTime(context Context, now time.Time) (timed Context, usesTime bool) {
	timed = Context{}
	for name, value := range context {
		timed[name] = value
	}
	if zone, err := time.LoadLocation(d.Timezone); err == nil {
		now = now.In(zone)
	}
	for _, feature := range d.Features {
		switch feature.Kind {
		case "hour_of_day":
			timed[feature.Name], usesTime = strconv.Itoa(now.Hour()), true
		case "day_of_week":
			timed[feature.Name], usesTime = days[now.Weekday()], true
		}
	}
	return
}

// row holds the values that are not zero, by column.
func (d *Decision) row(context Context) map[int]float64 {
	row := map[int]float64{0: 1}
	set := func(column int, value float64) {
		if value != 0 {
			row[column] = value
		}
	}
	for _, feature := range d.Features {
		level, levels := levelName(context[feature.Name]), feature.Levels
		if number, ok := context[feature.Name].(float64); ok && feature.Kind == "numeric" {
			squeezed := 2 * math.Asinh((number-feature.Centre)/feature.Width/2)
			set(feature.Columns[0], math.RoundToEven(4*math.Max(-8, math.Min(8, squeezed)))/4)
		}
		if hour, err := strconv.Atoi(level); err == nil && feature.Kind == "hour_of_day" {
			for wave := 0; wave < 2; wave++ {
				sin, cos := math.Sincos(float64((wave+1)*hour) * math.Pi / 12)
				set(feature.Columns[2*wave], math.Round(16*sin)/16)
				set(feature.Columns[2*wave+1], math.Round(16*cos)/16)
			}
		}
		if feature.Kind == "day_of_week" {
			levels = strings.Fields("mon tue wed thu fri sat sun")
		}
		if index := indexOf(levels, context[feature.Name]); index >= 0 {
			set(feature.Columns[index], 1)
		}
	}
	return row
}

// effects holds what the levels with no column add to each arm's score. It is nil if none does.
func (d *Decision) effects(context Context) (added map[string]float64) {
	for _, feature := range d.Effects {
		level := indexOf(feature.Levels, context[feature.Name])
		if level < 0 {
			continue
		}
		if added == nil {
			added = map[string]float64{}
		}
		for position, arm := range d.Draws.Arms {
			added[arm] += feature.Scale * float64(int8(feature.Values[level*len(d.Draws.Arms)+position]))
		}
	}
	return
}

// indexOf is -1 for a value that is not listed. A busy server would keep a map of the levels.
func indexOf(levels []string, value any) int {
	name := levelName(value)
	for index, each := range levels {
		if each == name && value != nil {
			return index
		}
	}
	return -1
}

func levelName(value any) string {
	switch value := value.(type) {
	case string:
		return value
	case bool:
		return strconv.FormatBool(value)
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64)
	}
	return ""
}
