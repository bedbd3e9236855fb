"""report.html in a real browser."""

from reporting.browser import needs_chromium, opened_offline
from reporting.experiments import CLASSES, report, write_experiment


@needs_chromium
def test_the_page_works_offline_and_names_stay_text(tmp_path):
    write_experiment(tmp_path / "exp", tmp_path / "data")
    results = report(tmp_path / "exp", tmp_path / "data")
    with opened_offline(tmp_path / "exp" / "report.html") as page:
        names = page.locator(".sortable tbody td:first-child")
        assert names.all_inner_texts() == list(CLASSES)
        assert page.locator("script").count() == 1
        text = page.inner_text("body")
        assert f"{results['event_f1']:.3f}" in text and "abc1234" in text and "f00d" in text
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == 3 + page.locator(".clip").count() > 4 and all(widths)

        page.locator(".sortable th", has_text="Event F1").click()
        by_score = sorted(CLASSES, key=lambda name: results["per_class"][name]["event_f1"])
        assert names.all_inner_texts() == by_score

        page.wait_for_function("document.querySelector('audio').duration >= 4")
        page.locator(".spectrogram").first.click()
        page.wait_for_function("document.querySelector('audio').currentTime > 2")
