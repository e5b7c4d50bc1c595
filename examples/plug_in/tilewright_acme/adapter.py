"""An adapter is optional. This one adds a rule of the chip's own."""

from tilewright.plug_in import Backend, Fault, Program, calls


class Acme(Backend):
    hardware = "Acme accelerator"

    def check(self, program: Program) -> None:
        for statement, call in calls(program.function):
            if call.dtype.startswith("float64"):
                raise Fault("target-limit", f"{self.target.name} has no float64.", statement.place)
