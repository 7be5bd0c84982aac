package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path"
	"time"
)

// pack returns a .tar.gz with the program and the files below one directory. It records no owner, and one date for all.
func pack(top, program string, files []string, date time.Time) ([]byte, error) {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	add := func(name, source string, mode int64) error {
		content, err := os.ReadFile(source)
		if err != nil {
			return err
		}
		if err := archive.WriteHeader(&tar.Header{
			Name: path.Join(top, name), Mode: mode, Size: int64(len(content)), ModTime: date,
		}); err != nil {
			return err
		}
		_, err = archive.Write(content)
		return err
	}
	if err := add("coppice", program, 0o755); err != nil {
		return nil, err
	}
	for _, file := range files {
		if err := add(file, file, 0o644); err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), compressor.Close())
	return packed.Bytes(), err
}
