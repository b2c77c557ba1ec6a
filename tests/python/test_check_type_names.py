from tools.check_type_names import clashes


def test_only_types_that_the_linker_would_confuse_are_reported(tmp_path):
    sources = {
        "a.h": "namespace tk {\nstruct Buffer {\n};\nclass Step;\nstruct Plan {\n};\n",
        "b.h": "namespace tk {\nclass Buffer : Base {\n};\nclass Step {\n};\n",
        "c.h": "namespace tk::cpu {\nstruct Plan {\n};\n",
        "d.cpp": "namespace tk {\nnamespace {\nstruct Plan {\n};\n}  // namespace\n",
    }
    (tmp_path / "src").mkdir()
    for name, text in sources.items():
        (tmp_path / "src" / name).write_text(text)
    assert clashes(tmp_path) == ["tk::Buffer is defined in src/a.h and src/b.h"]
