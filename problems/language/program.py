"""A power problem of one's own: an objective and constraints, stated once."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np

from problems.base import VALIDITY, Frozen, Problem, record
from problems.checks import Vector, real_array
from problems.language.expressions import (
    MAX_VARIABLES,
    Constant,
    Constraint,
    Expression,
    Powers,
    Variable,
    one_network,
)
from problems.language.form import EDGE, Owner, StandardForm
from problems.language.lowering import lower
from problems.language.values import ProgramSolution, value
from problems.networks.base import Network

TOO_LARGE = f"a program takes up to {MAX_VARIABLES:,} variables, its powers included"

Key: TypeAlias = str | int
Constraints: TypeAlias = Mapping[Any, Constraint] | Iterable[Constraint] | Constraint


def minimize(objective: Expression, subject_to: Constraints = ()) -> "Program":
    """The program that minimizes a scalar expression under a list of constraints, or a dict of named ones."""
    return Program(objective, False, _keyed(subject_to, 0))


def maximize(objective: Expression, subject_to: Constraints = ()) -> "Program":
    """The program that maximizes a scalar expression under a list of constraints, or a dict of named ones."""
    return Program(objective, True, _keyed(subject_to, 0))


def _keyed(constraints: Constraints, first: int) -> tuple[tuple[Key, Constraint], ...]:
    if isinstance(constraints, Mapping):
        return tuple(constraints.items())
    return tuple(enumerate(constraints if isinstance(constraints, Iterable) else [constraints], first))


@record
class Program(Problem[ProgramSolution]):
    """What `minimize` and `maximize` return. It is frozen; `subject_to` gives one with more constraints.

    A point is each user's watts or, with further variables, a mapping from ``"powers"`` and their names (or
    from the objects themselves) to values.
    """

    goal: Expression
    maximizes: bool
    #: Each constraint, after its name or its place.
    statements: tuple[tuple[Key, Constraint], ...]

    def __post_init__(self) -> None:
        if not isinstance(self.goal, Expression):
            raise ValueError(f"the objective must be built from Powers or a Variable, and is {self.goal!r}")
        if self.goal.size > 1:
            raise ValueError(
                f"the objective {self.goal} has shape {self.goal.shape}, but must be a scalar. "
                "Add .sum(), .max(), .min() or .geomean()"
            )
        statements = tuple((key, constraint) for key, constraint in self.statements)
        self._store(statements=statements, maximize=self.maximizes)
        seen = set()
        for key, constraint in statements:
            if not isinstance(constraint, Constraint):
                raise ValueError(
                    f"constraint {key!r} is {constraint!r}, not a comparison of expressions with <="
                )
            if not isinstance(key, str | int) or key in seen:
                raise ValueError(f"each constraint needs a name of its own, as text; {key!r} isn't one")
            seen.add(key)
        self.variables  # noqa: B018  Finding them checks them.
        if self.count is None:
            self.form  # noqa: B018  So does lowering.

    @cached_property
    def constraints(self) -> Mapping[Key, Constraint]:
        return MappingProxyType(dict(self.statements))

    @cached_property
    def _roots(self) -> tuple[Expression, ...]:
        return self.goal, *(constraint.ratio for _, constraint in self.statements)

    @cached_property
    def uplink(self) -> Network | None:
        """The network whose powers it chooses."""
        return one_network(self._roots)

    @property
    def count(self) -> int | None:
        return self.uplink.count if self.uplink else None

    @cached_property
    def powers(self) -> Powers:
        """The powers, from which to state more constraints."""
        if self.uplink is None:
            raise ValueError("this program has no powers")
        return Powers(self.uplink)

    @cached_property
    def variables(self) -> Mapping[str, Variable]:
        """The further variables, by name."""
        found: dict[str, Variable] = {}
        for part in _walk(self._roots, set()):
            if isinstance(part, Variable) and found.setdefault(part.name, part) is not part:
                raise ValueError(
                    f"two variables are named {part.name}. Rename one or, to mean the same one, use the same "
                    f"object, which is program.variables[{part.name!r}]"
                )
            if isinstance(part, Constant) and part.value.shape[:-1] not in ((), (self.count,)):
                raise ValueError(
                    f"a constant has shape {part.value.shape}, but expressions are scalars or vectors. "
                    "For a matrix, write matrix @ vector"
                )
        size = sum(variable.size for variable in found.values())
        if size and size + (self.uplink.users if self.uplink else 0) > MAX_VARIABLES:
            raise ValueError(
                f"{TOO_LARGE}, and this has {size:,} beside the powers. Use fewer, or a named problem"
            )
        return MappingProxyType(found)

    @cached_property
    def form(self) -> StandardForm:
        """The standard form, which solvers solve and tangent certificates speak about."""
        constraints = list(self.constraints.values())
        return lower(self.uplink, list(self.variables.values()), self.goal, self.maximize, constraints)

    @property
    def convex(self) -> bool:
        return self.form.convex

    def program(self) -> "Program":
        return self

    def subject_to(self, constraints: Constraints) -> "Program":
        """This program with more constraints. Those of a list take the next places."""
        return Program(self.goal, self.maximizes, self.statements + _keyed(constraints, len(self.statements)))

    def on(self, network: Network) -> "Program":
        """The same statement on another network with as many users."""
        return _substituted(self, network, None, {})  # type: ignore[no-any-return]

    def __getitem__(self, index: Any) -> "Program":
        """The program of one network of a stack."""
        return _substituted(self, self.uplink[index], index, {})  # type: ignore[index,no-any-return]

    def evaluate(self, point: Any) -> ProgramSolution:
        """The powers' SINRs and rates, and through ``solution[expression]`` everything else."""
        given = dict(point) if isinstance(point, Mapping) else {"powers": point}
        named = {
            "powers" if isinstance(key, Powers) else getattr(key, "name", key): one
            for key, one in given.items()
        }
        wanted = [*(["powers"] if self.uplink else []), *self.variables]
        if named.keys() != set(wanted):
            raise ValueError(
                f"a point of this program maps each of {', '.join(wanted)} to its value, "
                f"but this one has {', '.join(map(str, named))}"
            )
        variables = {name: _checked(variable, named[name]) for name, variable in self.variables.items()}
        if self.uplink is None:
            return ProgramSolution(*np.empty((4, 0)), variables, None)  # type: ignore[call-arg]
        powers = self.uplink.within_limits(named["powers"])
        return ProgramSolution(powers, *self.uplink.receive(powers), variables, self.uplink)

    def objective(self, solution: ProgramSolution) -> float:
        with np.errstate(all="ignore"):
            return value(self.goal, solution)[..., 0][()]  # type: ignore[return-value]

    def violation(self, solution: ProgramSolution) -> str | None:
        for key, constraint in self.statements:
            with np.errstate(all="ignore"):
                ratio = value(constraint.ratio, solution)
                holds = (ratio <= 1 + VALIDITY) & ((ratio >= 1 / (1 + VALIDITY)) | (not constraint.equal))
                if holds.all():
                    continue
                left, right, _ = np.broadcast_arrays(
                    value(constraint.left, solution), value(constraint.right, solution), ratio
                )
            if (broken := ~holds & ((left != 0) | (constraint.equal & (right != 0)))).any():
                at = np.unravel_index(broken.argmax(), broken.shape)
                entry = f" in entry {at[-1]}" if constraint.ratio.shape else ""
                return f"it breaks {self.describe(key)}{entry}: {left[at]:.7g} against {right[at]:.7g}"
        return None

    def describe(self, key: Key) -> str:
        return f"constraint {key!r} ({self.constraints[key]})"

    def columns(self) -> Iterator[tuple[Variable, slice]]:
        """Each variable, and where it lies in a point of the standard form."""
        start = self.form.users
        for variable in self.variables.values():
            yield variable, slice(start, start := start + variable.size)

    def point(self, logarithms: Vector) -> dict[str, Any]:
        """The point of this program that a point of its standard form stands for."""
        values = np.exp(np.clip(logarithms, -EDGE, self.form.ceiling))
        point = {variable.name: values[span].reshape(variable.shape) for variable, span in self.columns()}
        if self.uplink is None:
            return point
        powers = self.form.network.powers(values[: self.form.users])
        return {"powers": powers / max(self.uplink.loudness(powers), 1), **point}

    def logarithms(self, solution: ProgramSolution) -> Vector:
        """The point of the standard form that an evaluated point stands for."""
        form = self.form
        values = np.ones(form.columns)
        values[: form.users] = solution.powers[form.network.active] / form.network.max_power
        for variable, span in self.columns():
            values[span] = solution.variables[variable.name]
        return form.tightened(np.log(np.maximum(values, np.exp(-EDGE))))

    def by_constraint(self, multipliers: Vector) -> dict[Key, Any]:
        """One multiplier for each row but the objective, as values in each constraint's shape."""
        form, network = self.form, self.uplink
        owners, places = form.owners[1:], form.places[1:]
        signed, entries = (
            np.where(places < 0, -multipliers, multipliers),
            np.where(places < 0, ~places, places),
        )
        shapes: dict[int, tuple[Key, tuple[int, ...]]] = {
            owner: (key, constraint.ratio.shape) for owner, (key, constraint) in enumerate(self.statements)
        }
        if network and network.limit_name not in self.constraints:
            size = network.users if network.shared_limits is None else len(network.shared_limits)
            shapes[Owner.POWER_LIMIT] = network.limit_name, (size,)
        found = {}
        for owner, (key, shape) in shapes.items():
            rows = owners == owner
            values = np.bincount(entries[rows], signed[rows], shape[0] if shape else 1).astype(float)
            found[key] = values if shape else float(values[0])
        return found

    def __repr__(self) -> str:
        lines = [f"{'maximize' if self.maximize else 'minimize'} {self.goal}"]
        return "\n  ".join(lines + [f"{key}: {constraint}" for key, constraint in self.statements])


def _walk(expressions: Iterable[Expression], seen: set[int]) -> Iterator[Expression]:
    for expression in expressions:
        if id(expression) not in seen:
            seen.add(id(expression))
            yield expression
            yield from _walk(expression.parts, seen)


def _checked(variable: Variable, given: Any) -> Any:
    values = real_array(variable.name, given)
    if values.shape not in ((), variable.shape):
        raise ValueError(f"{variable.name} has shape {variable.shape}, but its value has {values.shape}")
    if not (inside := (values >= 1e-100) & (values <= 1e100)).all():
        raise ValueError(
            f"{variable.name} is {values[~inside][0]:g}; it must be positive, from 1e-100 to 1e100"
        )
    return np.full(variable.shape, values) if variable.shape else float(values)


def _substituted(part: Any, network: Network, member: Any, done: dict[int, Any]) -> Any:
    """`part` on `network`, with the constants of one `member` of a stack."""
    if isinstance(part, tuple):
        return tuple(_substituted(one, network, member, done) for one in part)
    if isinstance(part, Network):
        return network
    if isinstance(part, Constant):
        return Constant(part.value[member]) if part.value.ndim == 2 and member is not None else part
    if isinstance(part, Variable) or not isinstance(part, Frozen):
        return part
    if id(part) not in done:
        arguments = {name: _substituted(one, network, member, done) for name, one in part.arguments().items()}
        done[id(part)] = type(part)(**arguments)
    return done[id(part)]
