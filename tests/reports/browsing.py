def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def names(page):
    return page.locator("main:visible .listing tbody td:first-child")
