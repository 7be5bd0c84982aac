package inputlimit

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/decls"
	"github.com/google/cel-go/common/functions"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/cel/environment"
)

// A builder is a function whose result can be far larger than what its arguments have cost.
// CEL charges a call only after it has returned, so a builder must look before it builds.
type builder struct {
	name  string
	check func(args []ref.Val) error
	// charge is set if the upstream cost leaves out the result, so that a loop could pile up many.
	charge bool
}

var builders = []builder{
	{"format", checkFormat, true}, {"replace", checkReplace, true}, {"join", checkJoin, false}, {"flatten", checkFlatten, true},
}

func boundCEL(set *environment.EnvSet) (*environment.EnvSet, error) {
	options := environment.VersionedOptions{IntroducedVersion: version.MajorMinor(1, 0)}
	declared := set.StoredExpressionsEnv().Functions()
	for _, b := range builders {
		bindings, err := declared[b.name].Bindings()
		if err != nil {
			return nil, err
		}
		if len(bindings) == 0 {
			return nil, fmt.Errorf("CEL has no function %s", b.name)
		}
		for _, overload := range declared[b.name].OverloadDecls() {
			i := slices.IndexFunc(bindings, func(binding *functions.Overload) bool { return binding.Operator == overload.ID() })
			if i < 0 {
				return nil, fmt.Errorf("CEL has no binding for %s", overload.ID())
			}
			options.EnvOptions = append(options.EnvOptions, b.redeclare(overload, bindings[i]))
			if b.charge {
				options.ProgramOptions = append(options.ProgramOptions,
					cel.CostTrackerOptions(interpreter.OverloadCostTracker(overload.ID(), costWithResult)))
			}
		}
	}
	return set.Extend(options)
}

func (b builder) redeclare(overload *decls.OverloadDecl, upstream *functions.Overload) cel.EnvOption {
	call := func(args ...ref.Val) ref.Val {
		if err := b.check(args); err != nil {
			return types.NewErr("%s: %v", b.name, err)
		}
		switch {
		case len(args) == 1 && upstream.Unary != nil:
			return upstream.Unary(args[0])
		case len(args) == 2 && upstream.Binary != nil:
			return upstream.Binary(args[0], args[1])
		}
		return upstream.Function(args...)
	}
	// This leaves the checks of the arguments' types as the upstream declaration has them.
	return cel.Function(b.name, decls.DisableTypeGuards(true),
		cel.MemberOverload(overload.ID(), overload.ArgTypes(), overload.ResultType(), cel.FunctionBinding(call)))
}

// costWithResult charges a tenth of a unit for each byte that is read or made, as Kubernetes does, and one for each item.
func costWithResult(args []ref.Val, result ref.Val) *uint64 {
	if list, ok := result.(traits.Lister); ok {
		return new(uint64(1 + max(length(list), length(args[0]))))
	}
	return new(uint64(len(text(args[0]))+len(text(result))+9) / 10)
}

var errTooLarge = fmt.Errorf("the result would have more than %d bytes", maxBuiltBytes)

func within(size int) error {
	if size > maxBuiltBytes {
		return errTooLarge
	}
	return nil
}

// text and length return nothing for a value of another type.
func text(value ref.Val) string {
	s, _ := value.(types.String)
	return string(s)
}

func length(value ref.Val) int {
	if list, ok := value.(traits.Lister); ok {
		size, _ := list.Size().(types.Int)
		return int(min(size, maxBuiltBytes+1))
	}
	return 0
}

// clause finds the precisions of a pattern. It matches "%%" too, so that what follows that is not taken for one.
var clause = regexp.MustCompile(`%%|%\.0*(\d+)`)

func checkFormat(args []ref.Val) error {
	const maxDigits = 3
	for _, match := range clause.FindAllStringSubmatch(text(args[0]), -1) {
		if len(match[1]) > maxDigits {
			return fmt.Errorf("the precision %.20s is more than 999", match[1])
		}
	}
	const longestNumber = 1500
	return within(printedSize(args[1], len(text(args[0]))+longestNumber*strings.Count(text(args[0]), "%.")))
}

// printedSize adds about the length of a value as text to size. It stops once that is too much.
func printedSize(value ref.Val, size int) int {
	const punctuation = 4
	size += punctuation
	switch v := value.(type) {
	case types.String:
		size += len(v)
	case types.Bytes:
		size += len(v)
	case traits.Lister:
		for it := v.Iterator(); size <= maxBuiltBytes && it.HasNext() == types.True; {
			size = printedSize(it.Next(), size)
		}
	case traits.Mapper:
		for it := v.Iterator(); size <= maxBuiltBytes && it.HasNext() == types.True; {
			key := it.Next()
			size = printedSize(v.Get(key), printedSize(key, size))
		}
	}
	return size
}

func checkReplace(args []ref.Val) error {
	whole, old, replacement := text(args[0]), text(args[1]), text(args[2])
	count := strings.Count(whole, old)
	if most, limited := args[len(args)-1].(types.Int); limited && most >= 0 {
		count = min(count, int(most))
	}
	return within(len(whole) + count*(len(replacement)-len(old)))
}

func checkJoin(args []ref.Val) error {
	separators := length(args[0]) * len(text(args[len(args)-1]))
	return within(printedSize(args[0], separators))
}

func checkFlatten(args []ref.Val) error {
	depth, given := args[len(args)-1].(types.Int)
	if !given {
		depth = 1
	}
	return within(flatSize(args[0], depth, 0))
}

// flatSize is printedSize for the references to the items of a list.
func flatSize(value ref.Val, depth types.Int, size int) int {
	const reference = 16
	size += reference
	if list, ok := value.(traits.Lister); ok && depth >= 0 {
		for it := list.Iterator(); size <= maxBuiltBytes && it.HasNext() == types.True; {
			size = flatSize(it.Next(), depth-1, size)
		}
	}
	return size
}
