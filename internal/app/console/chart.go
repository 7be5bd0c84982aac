package console

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/coppice-dev/coppice/internal/base/report"
)

// A chart is drawn in a box of this size, which the browser stretches.
const chartWidth, chartHeight = 360, 100

type chart struct {
	Title string
	// Top is the value at the upper edge, and Span the time between the sides.
	Top, Span string
	Series    []series
}

type series struct {
	Name, Latest string
	// Line has the points of an SVG polyline, and Area those of the polygon below it.
	Line, Area string
}

type measure struct {
	name  string
	value func(report.Sample) float64
}

// chartsOf returns none until there are two samples.
func chartsOf(samples []report.Sample) []chart {
	if len(samples) < 2 {
		return nil
	}
	digits := func(value float64) string {
		if value >= 100 {
			return number(int64(value))
		}
		return strconv.FormatFloat(math.Round(value*100)/100, 'g', 3, 64)
	}
	return []chart{
		plot("Requests per second", samples, 10, digits,
			measure{"All", func(s report.Sample) float64 { return s.RequestsPerSecond }},
			measure{"Failed", func(s report.Sample) float64 { return s.ErrorsPerSecond }}),
		plot("Latency", samples, 10, func(value float64) string { return digits(value) + " ms" },
			measure{"Median", func(s report.Sample) float64 { return 1000 * s.MedianSeconds }},
			measure{"99th percentile", func(s report.Sample) float64 { return 1000 * s.P99Seconds }}),
		plot("Storage", samples, 1024, func(value float64) string { return report.Bytes(int64(value)) },
			measure{"Used", func(s report.Sample) float64 { return float64(s.UsedBytes) }}),
	}
}

// roundUp returns the next of 1, 2, 5, 10, 20 and so on times a power of the unit, and at least 1.
func roundUp(value, unit float64) float64 {
	scale := math.Pow(unit, math.Floor(math.Log(max(value, 1))/math.Log(unit)))
	for _, step := range []float64{1, 2, 5, 10, 20, 50, 100, 200, 500} {
		if step*scale >= value {
			return step * scale
		}
	}
	return unit * scale
}

func plot(title string, samples []report.Sample, unit float64, format func(float64) string, measures ...measure) chart {
	first, last := samples[0], samples[len(samples)-1]
	span, top := max(last.Time.Sub(first.Time), time.Second), 0.0
	for _, sample := range samples {
		for _, m := range measures {
			top = max(top, m.value(sample))
		}
	}
	top = roundUp(top, unit)
	drawn := chart{Title: title, Top: format(top), Span: duration.HumanDuration(span.Round(time.Second))}
	for _, m := range measures {
		var line strings.Builder
		for _, sample := range samples {
			fmt.Fprintf(&line, "%.1f,%.1f ", chartWidth*float64(sample.Time.Sub(first.Time))/float64(span),
				chartHeight*(1-m.value(sample)/top))
		}
		area := fmt.Sprintf("%s%d,%d 0,%[3]d", line.String(), chartWidth, chartHeight)
		drawn.Series = append(drawn.Series, series{m.name, format(m.value(last)), line.String(), area})
	}
	return drawn
}
