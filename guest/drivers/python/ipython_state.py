"""Carries IPython's own state through a save: its history, its settings and the code's hooks.

A setting is carried as the magic that made it, which a restore runs again. That holds across
versions of IPython, as its objects would not. A hook, such as a magic or a formatter that a cell has
registered, is saved as a variable is.
"""

import contextlib
import re

from . import state_process, state_stream

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

SETTING_MAGICS = """
    aimport alias alias_magic autoawait autocall automagic autoreload colors config doctest_mode
    load_ext matplotlib pdb pprint precision rehashx reload_ext unalias unload_ext xmode
""".split()  # noqa: SIM905
# What these packages register comes back with their import, or with the magic that loaded them.
SELF_RESTORING = ("IPython.", "matplotlib", "sandhost.")


class Settings:
    """Keeps track of how the code has set a shell up."""

    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.magics: list[tuple[str, str]] = []
        self.first_names: set[str] = set()
        # These are the hooks that need no saving, by their ids.
        self.known: dict[int, object] = {}

    def note_start(self) -> None:
        self.magics.clear()
        self.first_names = self.shell.user_ns.keys() - {"_", "__", "___"}
        self.known = {id(hook): hook for _, _, hook in self.hooks()}

    @contextlib.contextmanager
    def recording(self, name: str, line: str) -> Iterator[None]:
        """Records a magic if it changes a setting and succeeds."""
        if not self.first_names or name not in (*SETTING_MAGICS, "pylab"):
            yield
            return
        before = {id(hook): hook for _, _, hook in self.hooks()}
        yield
        # The names that %pylab imports are variables, which the code may since have changed.
        self.magics.append(("matplotlib", "inline") if name == "pylab" else (name, line))
        self.known.update((id(hook), hook) for _, _, hook in self.hooks() if id(hook) not in before)

    def registries(self) -> dict[str, Any]:
        """Maps a description to each list or dict in which the shell keeps hooks."""
        shell, formatter = self.shell, self.shell.display_formatter
        found = {
            "stored value": shell.db,
            "syntax tree transformer": shell.ast_transformers,
            "input cleaner": shell.input_transformers_cleanup,
            "input transformer": shell.input_transformers_post,
        }
        found.update((f"{kind} magic", each) for kind, each in shell.magics_manager.magics.items())
        found.update((f"{event} callback", each) for event, each in shell.events.callbacks.items())
        for kind, each in {
            **formatter.formatters,
            "display": formatter.ipython_display_formatter,
        }.items():
            found[f"{kind} formatter"] = each.type_printers
            found[f"{kind} formatter by name"] = each.deferred_printers
        return found

    def hooks(self) -> Iterator[tuple[str, Any, Any]]:
        """Yields each hook's registry, its key there, and the hook."""
        for place, held in self.registries().items():
            for key, hook in dict.items(held) if isinstance(held, dict) else enumerate(held):
                yield place, key, hook

    def capture(self, variables: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Takes IPython's own names out of `variables`. Returns the header's part, and the hooks."""
        shell, history = self.shell, self.shell.history_manager
        for number, value in history.output_hist.items():
            variables.setdefault(f"_{number}", value)
        hidden = [
            name
            for name, value in shell.user_ns_hidden.items()
            if variables.get(name, self) is value
        ]
        for name in hidden:
            if name in self.first_names or re.fullmatch(r"_i(i?i?|\d+)", name):
                del variables[name]
        hooks = {}
        for place, key, hook in self.hooks():
            module = str(getattr(getattr(hook, "func", hook), "__module__", ""))
            is_codes = id(hook) not in self.known and not module.startswith(SELF_RESTORING)
            if key != "dhist" if place == "stored value" else is_codes:
                hooks[f"{state_stream.IPYTHON_PREFIX}{place} {key}"] = place, key, hook
        return {
            "inputs": list(zip(history.input_hist_parsed, history.input_hist_raw))[1:],
            "outputs": [each for each in history.output_hist if type(each) is int],
            "count": shell.execution_count,
            "hidden": [name for name in hidden if name in variables],
            "folders": [[*map(str, each)] for each in (history.dir_hist, shell.dir_stack)],
            "magics": self.magics,
            "extensions": sorted(shell.extension_manager.loaded),
            "interactivity": str(shell.ast_node_interactivity),
        }, hooks

    def restore_history(self, header: dict[str, Any], values: list[object]) -> None:
        shell, history = self.shell, self.shell.history_manager
        hook, scope, saved = shell.displayhook, shell.user_ns, header.get("ipython", {})
        # A session that had no IPython has only its cells' text.
        inputs = saved.get("inputs", [(each, each) for each in header["sources"].values()])
        for number, (parsed, raw) in enumerate(inputs, 1):
            history.store_inputs(number, parsed, raw)
        shell.execution_count = saved.get("count", len(inputs) + 1)
        for number in saved.get("outputs", ()):
            if f"_{number}" in scope:
                history.output_hist[number] = scope[f"_{number}"]
        hook._, hook.__, hook.___ = values
        shell.user_ns_hidden.update(zip(("_", "__", "___"), values))
        shell.user_ns_hidden.update((n, scope[n]) for n in saved.get("hidden", ()) if n in scope)
        for now, old in zip((history.dir_hist, shell.dir_stack), saved.get("folders", ())):
            now[:] = map(state_process.rebase, old)

    def restore(self, header: dict[str, Any], values: list[object], hooks: Any) -> list[str]:
        """Applies what `capture` returned, once the variables are back. Returns any warnings."""
        shell, saved, warnings = self.shell, header.get("ipython", {}), []

        @contextlib.contextmanager
        def restoring(what: str) -> Iterator[None]:
            try:
                with shell.builtin_trap:
                    yield
            except Exception as error:
                warnings.append(
                    f"IPython's {what} was not restored: {state_stream.describe(error)}"
                )

        with restoring("history"):
            self.restore_history(header, values)
        for name, line in saved.get("magics", ()):
            with restoring(f"`%{name} {line}`"):
                shell.run_line_magic(name, line)
        for name in saved.get("extensions", ()):
            if (
                name not in shell.extension_manager.loaded
                and ("load_ext", name) not in saved["magics"]
            ):
                with restoring(f"extension {name}"):
                    shell.run_line_magic("load_ext", name)
        shell.ast_node_interactivity = saved.get("interactivity", "last_expr")
        for place, key, hook in hooks:
            with restoring(f"{place} {key}"):
                held = self.registries()[place]
                if isinstance(held, dict):
                    held[key] = hook
                elif hook not in held:
                    held.append(hook)
        return warnings
