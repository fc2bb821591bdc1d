// Outlines the regions that look like some annotations of the same image.
//   QuPath script -p project.qpproj --save like.groovy --args server=HOST:PORT --args like=class:Necrosis
// For Run > Run for project, give the arguments here. docs/qupath-scripting.md lists them.
def arguments = ['like=', 'shape=outline', 'top=', 'scope=']

def library = new GroovyClassLoader(getClass().classLoader)
library.addClasspath(new File(getProperty('qupath.script.file')).parent)
library.loadClass('slidequery.app.Headless').run('like', this, arguments)
