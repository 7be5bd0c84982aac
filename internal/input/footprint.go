package input

import "bytes"

// What Go takes for a value in a map or slice, and for the smallest map.
const valueBytes, mapBytes = 32, 336

// Footprint estimates the memory of a decoded JSON value.
func Footprint(value any) int64 {
	size := int64(valueBytes)
	switch value := value.(type) {
	case string:
		size += int64(len(value))
	case []any:
		for _, item := range value {
			size += Footprint(item)
		}
	case map[string]any:
		size += mapBytes
		for key, field := range value {
			size += int64(len(key)) + Footprint(field)
		}
	}
	return size
}

// Overhead estimates what JSON takes, once it is decoded, beyond its text. That can be a hundred times as much.
func Overhead(text []byte) int64 {
	return int64(valueBytes*bytes.Count(text, []byte(",")) + mapBytes*bytes.Count(text, []byte("{")))
}
