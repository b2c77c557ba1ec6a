"""The ways in which Tensorkiln can be given a workload."""

from dataclasses import dataclass

# The first of each is the default.
CHOICES = {
    "exporter": ["dynamo", "script"],
    "precision": ["fp16", "tf32", "fp32"],
    "libraries": ["vendor", "no-vendor"],
    "tuning": ["default", "tuned"],
}


@dataclass(frozen=True)
class Configuration:
    exporter: str
    precision: str
    libraries: str
    tuning: str

    @staticmethod
    def parse(text: str) -> "Configuration":
        """From words with commas between them, as in "script,no-vendor"."""
        chosen = {field: words[0] for field, words in CHOICES.items()}
        fields = {word: field for field, words in CHOICES.items() for word in words}
        for word in text.split(","):
            if word not in fields:
                raise ValueError(f"no configuration '{word}'; choose from {', '.join(fields)}")
            chosen[fields[word]] = word
        return Configuration(**chosen)

    def __str__(self) -> str:
        return f"{self.exporter},{self.precision},{self.libraries},{self.tuning}"

    @property
    def fp16(self) -> bool:
        return self.precision == "fp16"

    @property
    def run_flags(self) -> list[str]:
        flags = {
            "--no-tf32": self.precision == "fp32",
            "--no-vendor": self.libraries != "vendor",
            "--tune": self.tuning == "tuned",
        }
        return [flag for flag, wanted in flags.items() if wanted]
