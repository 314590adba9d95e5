package nvcre

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
)

// MaxList is the most bytes that one list may unpack to.
const MaxList = 16 << 20

const (
	failedKey    = "failed-nodes.json.gz"
	succeededKey = "succeeded-nodes.csv.gz"
)

// Cause names why a result could not be read. It is a metric's label.
type Cause string

// The causes of a Problem.
const (
	Missing       Cause = "missing"
	Unreadable    Cause = "unreadable"
	NotGzip       Cause = "not_gzip"
	NotJSON       Cause = "not_json"
	TooLarge      Cause = "too_large"
	BadStatus     Cause = "bad_status"
	BadAnnotation Cause = "bad_annotation"
	OutsideTarget Cause = "outside_target"
	DatedAhead    Cause = "dated_ahead"
)

// Problem is a part of a Certification that could not be read, or is not taken as it stands.
type Problem struct {
	Cause  Cause
	Detail string
}

type failedRow struct {
	Name    string `json:"name"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

func readList[Row any](r *Result, ref reference, key string, fetch Fetch, parse func([]byte) ([]Row, *Problem)) []Row {
	if ref.Name == "" {
		return nil
	}
	var rows []Row
	var plain []byte
	data, problem := fetch(ref.Name)
	if problem == nil {
		plain, problem = unpack(data, key)
	}
	if problem == nil {
		rows, problem = parse(bytes.TrimPrefix(plain, []byte("\ufeff")))
	}
	if problem != nil {
		r.note(&Problem{Cause: problem.Cause, Detail: fmt.Sprintf("ConfigMap %s: %s", ref.Name, problem.Detail)})
	}
	return rows
}

func unpack(data map[string][]byte, key string) ([]byte, *Problem) {
	packed, ok := data[key]
	if !ok {
		return nil, &Problem{Missing, "its binaryData lacks " + key}
	}
	var plain []byte
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		plain, err = io.ReadAll(io.LimitReader(reader, MaxList+1))
	}
	switch {
	case err != nil:
		return nil, &Problem{NotGzip, fmt.Sprintf("%s is not gzip: %v", key, err)}
	case len(plain) > MaxList:
		return nil, &Problem{TooLarge, fmt.Sprintf("%s unpacks past the limit of %d MiB", key, MaxList>>20)}
	}
	return plain, nil
}

func parseFailed(plain []byte) ([]failedRow, *Problem) {
	var rows []failedRow
	if err := json.Unmarshal(plain, &rows); err != nil {
		return nil, &Problem{NotJSON, fmt.Sprintf("%s is not a JSON array of {name, reason, message}: %v", failedKey, err)}
	}
	total := len(rows)
	rows = slices.DeleteFunc(rows, func(row failedRow) bool { return row.Name == "" })
	if len(rows) < total {
		return rows, &Problem{NotJSON, fmt.Sprintf("%d rows of %s have no name", total-len(rows), failedKey)}
	}
	return rows, nil
}

func parseSucceeded(plain []byte) ([]string, *Problem) {
	names := strings.FieldsFunc(string(plain), func(r rune) bool { return strings.ContainsRune(", \t\r\n\"", r) })
	slices.Sort(names)
	return slices.Compact(names), nil
}
